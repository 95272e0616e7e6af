"""`python -m vidframe`, which is how torchrun starts it."""

from vidframe.cli import main

if __name__ == "__main__":
    main()
