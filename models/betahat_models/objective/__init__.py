"""What is minimised: a family's loss over blocks of terms, plus a penalty."""
