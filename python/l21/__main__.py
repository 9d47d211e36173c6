"""`python -m l21`."""

from l21.cli.app import main

if __name__ == "__main__":
    main()
