"""What every other part uses: errors, arrays, threads, blocks of rows, weights and quantiles."""
