import argparse

from benchmarks import serving
from benchmarks.measuring import print_table

parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=serving.__doc__)
parser.add_argument("--only", nargs="+", choices=serving.MEASUREMENTS, default=(), help="the measurements to make")
parser.add_argument("--seconds", type=int, default=1, help="the length of one run of wrk")
parser.add_argument("--rounds", type=int, default=9, help="each server takes its turn this often")
print_table(serving.rows(**vars(parser.parse_args())))
