import openpyxl
import pytest
from helpers import picture

from fgvc_nb.data.sources import open_data
from fgvc_nb.errors import UserError
from fgvc_nb.recipes import configure

CLEAN = "path,label,split\nimg/a.png,唐,train\nimg/b.png,001,test\nimg/c.png,NA,train\n"
ROWS = [["img/a.png", "唐", "train", ""], ["img/b.png", "001", "test", ""], ["img/c.png", "NA", "train", ""]]


@pytest.fixture
def read(tmp_path):
    for name in "abc":
        picture(tmp_path / f"img/{name}.png")

    def read(text, encoding="utf-8", **options):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return open_data(tmp_path / "list.csv", configure(**options)).table.to_numpy().tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",,\n", "\n,,\n")),
        "\ufeff" + CLEAN,
        "Murals of cave 12, north wall\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("path,label,split", "File Name,CLASS,Split").replace("train", "Train"),
        CLEAN.replace("img/", ".\\IMG\\"),
        CLEAN + CLEAN,
        CLEAN + "# checked in May\n",
    ],
)
def test_a_manifest_as_people_save_it(read, text):
    assert read(text) == ROWS


def test_excels_unicode_text(read):
    assert read(CLEAN.replace(",", "\t"), "utf-16") == ROWS


def test_columns_can_be_named(read):
    text = "洞窟,照片,朝代\n12,img/a.png,唐\n"
    assert read(text, path_column="照片", label_column="朝代", group_column="洞窟") == [["img/a.png", "唐", "", "12"]]


def test_a_folder_with_a_manifest_needs_no_flag(read, tmp_path):
    read(CLEAN)
    assert open_data(tmp_path).table.to_numpy().tolist() == ROWS


def test_a_workbook_with_a_title_numbers_and_merged_cells(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["My murals"], [], ["Path", "Label", "Group"], ["img/a.png", 1, "cave"], ["img/b.png", 2.0]):
        sheet.append(row)
    sheet.merge_cells("C4:C5")
    book.save(tmp_path / "list.xlsx")
    found = open_data(tmp_path / "list.xlsx").table.to_numpy().tolist()
    assert found == [["img/a.png", "1", "", "cave"], ["img/b.png", "2", "", "cave"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        (CLEAN.replace("label", "dynasty"), "no header with a 'label' column.*dynasty.*label_column"),
        (CLEAN.replace("path,label,split", "file,class,category"), "could each be the label column"),
        (CLEAN.replace("唐", ""), "line 2: the row has no label"),
        (CLEAN.replace("唐", "Tang, early"), "line 2: more cells"),
        (CLEAN.replace("test", "tset"), "line 3: the split is 'tset'"),
        (CLEAN.replace("test", ""), "not line 3"),
        (CLEAN.replace("唐", '"唐'), "line 2.*quotation mark"),
        (CLEAN + "img/a.png,宋,train\n", "line 5.*'宋' here and '唐' in line 2"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(read, text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)


def test_a_legacy_encoding_is_not_guessed(read):
    with pytest.raises(UserError, match=r"line 2.*CSV UTF-8"):
        read(CLEAN, "gbk")
