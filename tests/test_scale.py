"""Memory on large collections. The times are measured in the speed notebook."""

import sys

import pytest
from helpers import FAST, class_folders, shell

from fgvc_nb.analysis.workloads import write_inat_listing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")


def peak_megabytes(code):
    done = shell([sys.executable, "-c", f"{code}\nprint(open('/proc/self/status').read())"])
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split("VmHWM:")[1].split()[0]) / 1024


def test_a_listing_of_inaturalists_size_fits_in_a_gigabyte(tmp_path):
    code = f"from fgvc_nb.data.sources import open_data\ndata = open_data({str(write_inat_listing(tmp_path))!r})\n"
    assert peak_megabytes(code + "assert (len(data.table), len(data.classes)) == (675_170, 5089)") < 1000


def test_memory_stays_flat_when_a_folder_grows_tenfold(tmp_path):
    peaks = []
    for count in (100, 1000):  # held in memory, the larger set's pixels would take 390 MB
        data = class_folders(tmp_path / str(count), {"red": count, "blue": count})
        options = FAST | {"resize": 256, "batch_size": 32, "method": "vit", "image_size": 32}
        peaks.append(peak_megabytes(f"from fgvc_nb.analysis.train import train\ntrain({str(data)!r}, **{options})"))
    assert peaks[1] - peaks[0] < 100
