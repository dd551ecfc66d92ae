"""Download, verify and unpack CUB-200-2011 (Wah et al.): 200 bird species, 1.2 GB."""

from fgvc_nb.cli import main

if __name__ == "__main__":
    main(["download", "cub"])
