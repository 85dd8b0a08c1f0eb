"""Labels in the layouts of public data sets."""

import pytest

import cnn_mr
from cnn_mr.datasets.readers.options import Reading
from tests.samples import cli, table_of

COUNT = 24
KINDS = ("cat", "sea lion", "bleu foncé")
TAGS, VALUES = {"task": "multi-label"}, {"task": "regression"}


def kind(n):
    return KINDS[n % 3]


def hot(n, yes="1", no="0", between=","):
    return between.join(yes if n % 3 == place else no for place in range(3))


def laid_out(folder, picture, header, row, name="labels.csv", encoding="utf-8"):
    """Picture n is a file that holds its number."""
    for n in range(COUNT):
        (path := folder / picture(n)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(n))
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("\n".join([*filter(None, [header]), *map(row, range(COUNT))]), encoding)
    return folder / name


def labels_in(source, wanted="train", **options):
    samples = table_of(source, **options).of_split(wanted)
    pictures = (int(address.read()) for address in samples.pictures.addresses())
    return [str(label) for _, label in sorted(zip(pictures, samples.targets, strict=True))]


def plain(n):
    return f"images/p{n}.jpg"


CLASSES = {
    "ids": (plain, "id,breed", lambda n: f"p{n},{kind(n)}"),
    "zeros kept": (lambda n: f"train/{n:05d}.png", "id,label", lambda n: f"{n:05d},{kind(n)}"),
    "zeros lost": (lambda n: f"train/{n:05d}.png", "id,label", lambda n: f"{n},{kind(n)}"),
    "ids from 1 after row numbers": (lambda n: f"a/{n + 1}.png", ",id,label", lambda n: f"{n},{n + 1},{kind(n)}"),
    "ids with dots": (lambda n: f"a/1.2.{n}.png", "uid,label", lambda n: f"1.2.{n},{kind(n)}"),
    "ids after row numbers": (lambda n: f"a/{23 - n}.png", ",id,label", lambda n: f"{n},{23 - n},{kind(n)}"),
    "several folders": (
        lambda n: f"images_{n % 4}/images/{n}.png",
        "Image Index,Finding",
        lambda n: f"{n}.png,{kind(n)}",
    ),
    "ages that are also ids": (lambda n: f"a/{n}.png", "id,age,label", lambda n: f"{n},{n // 2 + 2},{kind(n)}"),
    "widths that are also ids": (lambda n: f"a/{n}.png", "id,image_width,y", lambda n: f"{n},{n // 2},{kind(n)}"),
    "ids as floats": (lambda n: f"a/{n}.png", "id,label", lambda n: f"{n}.0,{kind(n)}"),
    "sites": (lambda n: f"site{'AB'[n % 2]}/p{n}.png", "id,label", lambda n: f"p{n},{kind(n)}"),
    "paths from above": (lambda n: f"v1/{n}/a.png", "Path,y", lambda n: f"v1/{n}/a.png,{kind(n)}", "v1/train.csv"),
    "one name in each class": (lambda n: f"{kind(n)}/{n // 3}.jpg", "file,label", lambda n: f"{n // 3}.jpg,{kind(n)}"),
    "another machine's paths": (plain, "path,label", lambda n: f"C:\\data\\images\\p{n}.jpg,{kind(n)}"),
    "one-hot": (plain, "image," + ",".join(KINDS), lambda n: f"p{n},{hot(n, '1.0', '0.0')}"),
    "one-hot in words": (plain, "image," + ",".join(KINDS), lambda n: f"p{n}.jpg,{hot(n, 'TRUE', 'FALSE')}"),
    "a `dataset` that is no split": (plain, "image,label,dataset", lambda n: f"p{n},{kind(n)},vienna"),
    "classes that sound like splits": (
        lambda n: f"{('beaker', 'train_station', 'test_tube')[n % 3]}/{n}.png",
        "id,y",
        lambda n: f"{n},{kind(n)}",
    ),
    "notes of two lines": (plain, "file,label,notes", lambda n: f'p{n},{kind(n)},"dark,\nand blurred"'),
    "R's row names": (plain, "file,label", lambda n: f"{n + 1},{plain(n)},{kind(n)}"),
    "a column with no name": (plain, ",file", lambda n: f"{kind(n)},{plain(n)}"),
    "spaces": (plain, "", lambda n: f"images/p{n}.jpg {kind(n)}", "train.txt"),
    "spaces in paths": (
        lambda n: f"my pictures/p {n}.jpg",
        "",
        lambda n: f"my pictures/p {n}.jpg  {kind(n)}",
        "train.txt",
    ),
    "spaces after ids": (lambda n: f"images/{n:07d}.jpg", "", lambda n: f"{n:07d} {kind(n)}", "variant_train.txt"),
    "numbered paths": (lambda n: f"images/{kind(n)}/{n}.jpg", "", lambda n: f"{n + 1} {kind(n)}/{n}.jpg", "images.txt"),
    "Windows-1252": (plain, "file;label", lambda n: f"p{n}.jpg;{kind(n)}", "list.csv", "cp1252"),
    "UTF-16": (plain, "file\tlabel", lambda n: f"p{n}.jpg\t{kind(n)}", "list.txt", "utf-16"),
}


@pytest.mark.parametrize("layout", CLASSES)
def test_classes_are_found(tmp_path, layout, caplog):
    assert labels_in(laid_out(tmp_path, *CLASSES[layout])) == list(map(kind, range(COUNT)))
    assert "--task" not in caplog.text


@pytest.mark.parametrize("layout", ["ids", "several folders", "sites", "spaces", "UTF-16"])
def test_the_folder_around_a_list_will_do(tmp_path, layout):
    assert labels_in(laid_out(tmp_path, *CLASSES[layout]).parent) == list(map(kind, range(COUNT)))


def test_a_list_may_lie_in_a_folder_beside_the_pictures(tmp_path):
    rows = "#Image CLASS-ID SPECIES\n#ID: 1:37 Class ids", lambda n: f"Pet_{n} {n % 3 + 1} {n % 2}"
    table = laid_out(tmp_path, lambda n: f"images/Pet_{n}.jpg", *rows, "annotations/list.txt")
    assert labels_in(table, label_column=["2"]) == [str(n % 3 + 1) for n in range(COUNT)]


def test_a_competitions_folder_gives_its_training_list_and_no_other_pictures(tmp_path, caplog):
    for folder in ("test", "masks"):
        laid_out(tmp_path, lambda n, folder=folder: f"{folder}/{23 - n}.png", "id", str, "test.csv")
    laid_out(tmp_path, lambda n: f"train/{n}.png", "id,label", lambda n: f"{n},{kind(n)}", "train.csv")
    (tmp_path / "sample_submission.csv").write_text("id,label\n1,cat")
    assert labels_in(tmp_path) == list(map(kind, range(COUNT)))
    assert "test.csv, which has no labels" in caplog.text
    (tmp_path / "train/5.png").unlink()
    with pytest.raises(cnn_mr.Error, match="/5: No such"):
        labels_in(tmp_path)


@pytest.mark.parametrize("options", [{}, {"label_column": ["label"]}, {"task": "regression", "group_column": "site"}])
def test_a_test_list_that_lacks_only_the_labels_is_left_out(tmp_path, caplog, options):
    laid_out(tmp_path, plain, "id,site,label", lambda n: f"p{n},{n % 4},{n % 3}", "train.csv")
    laid_out(tmp_path, "images/t{}.jpg".format, "id,site,width", lambda n: f"t{n},{n % 3},64", "test.csv")
    assert table_of(tmp_path, **options).split_names == ["train"]
    assert "test.csv, which has no labels" in caplog.text


@pytest.mark.parametrize("options", [TAGS, VALUES])
def test_another_splits_columns_may_differ_in_case(tmp_path, options):
    for name, header in {"train.csv": "id,cat,dog,rain", "val.csv": "ID,Cat,Dog,Rain"}.items():
        laid_out(
            tmp_path, f"{name[0]}/{name[0]}{{}}.png".format, header, lambda n, name=name: f"{name[0]}{n},{hot(n)}", name
        )
    assert labels_in(tmp_path, "validation", **options) == labels_in(tmp_path, **options)


def test_na_is_a_class_only_if_the_user_says_so(tmp_path):
    table = laid_out(tmp_path, plain, "id,label", lambda n: f"p{n},{('EU', 'NA')[n % 2] if n < 23 else '#N/A'}")
    with pytest.raises(cnn_mr.Error, match="If `NA` is a class, pass --task classification"):
        table_of(table)
    assert labels_in(table, task="classification", skip_bad=True) == ["EU", "NA"] * 11 + ["EU"]


def test_class_folders_come_before_a_table_beside_them(tmp_path):
    ages = ("old photos", "new photos")
    laid_out(tmp_path, lambda n: f"{ages[n % 2]}/{n}.png", "file,author", lambda n: f"{n}.png,{kind(n)}")
    assert labels_in(tmp_path) == [ages[n % 2] for n in range(COUNT)]


def test_each_splits_folder_may_have_its_metadata(tmp_path):
    for split, label in (("train", kind), ("test", str)):
        rows = "file_name,label", lambda n, label=label: f"{n}.png,{label(n % 3)}"
        laid_out(tmp_path / split, "{}.png".format, *rows, "metadata.csv")
    assert [labels_in(tmp_path, split)[:3] for split in ("train", "test")] == [list(KINDS), ["0", "1", "2"]]


def test_a_second_list_means_the_test_pictures_and_the_first_ones_tags(tmp_path):
    training = laid_out(tmp_path, "train/{}.png".format, "id,tags", lambda n: f"{n},cat|{kind(n)}")
    second = laid_out(tmp_path, lambda n: f"test/{23 - n}.png", "id,tags", lambda n: f"{n},{kind(23 - n)}", "b.csv")
    reading = Reading(**TAGS).beside(table_of(training, **TAGS).targets, "test")
    assert labels_in(second, **vars(reading)) == list(map(kind, range(COUNT)))


def test_what_could_be_two_columns_or_two_pictures_is_refused(tmp_path):
    table = laid_out(tmp_path, "images/a/{}.png".format, "id,scan,label", lambda n: f"{n},{23 - n},{kind(n)}")
    with pytest.raises(cnn_mr.Error, match="--file-column"):
        labels_in(table)
    laid_out(tmp_path, lambda n: f"edges/{23 - n}.png", "", str, "other.csv")
    with pytest.raises(cnn_mr.Error, match="could be either"):
        labels_in(table, file_column="id")


@pytest.mark.parametrize(("other", "name"), [(".", "labels.csv"), ("val", "solution.csv")])
def test_ids_that_fit_the_training_folder_and_another_are_refused(tmp_path, other, name):
    laid_out(tmp_path, lambda n: f"{other}/{23 - n}.png", "", str).unlink()
    table = laid_out(tmp_path, "train/{}.png".format, "id,label", lambda n: f"{n},{kind(n)}", name)
    with pytest.raises(cnn_mr.Error, match="could be either"):
        labels_in(table)


def test_a_column_of_labels_never_holds_the_ids(tmp_path):
    table = laid_out(tmp_path, "images/{}.png".format, "idx,class", lambda n: f"{n},{n // 2}")
    assert labels_in(table) == [str(n // 2) for n in range(COUNT)]


def test_a_first_row_whose_picture_is_missing_is_no_header(tmp_path):
    with pytest.raises(cnn_mr.Error, match="gone: No such"):
        labels_in(laid_out(tmp_path, plain, "id,species\ngone,dodo", lambda n: f"p{n},{kind(n)}"))


@pytest.mark.parametrize(
    "names", [("X", "Y", "Z"), ("photo", "text", "chart"), ("yes", "no", "index"), ("target", "decoy", "other")]
)
def test_one_hot_columns_may_have_any_names(tmp_path, names):
    table = laid_out(tmp_path, plain, ",".join(["file", *names]), lambda n: f"p{n},{hot(n)}")
    assert labels_in(table) == labels_in(table, **TAGS) == [names[n % 3] for n in range(COUNT)]


def test_a_models_classes_show_their_column(tmp_path):
    table = laid_out(tmp_path, plain, "id,site,finding", lambda n: f"p{n},arm,{kind(n)}")
    assert labels_in(table, known=KINDS) == list(map(kind, range(COUNT)))


def test_names_give_no_masks_and_a_class_is_no_split(tmp_path):
    names = ("test tube", "train")
    for folder in ("", "masks/"):
        laid_out(tmp_path, lambda n, folder=folder: f"{folder}{names[n % 2]}/{names[n % 2]}_{n}.png", "", str).unlink()
    samples = table_of(tmp_path, label_pattern="^(.+)_")
    assert (samples.split_names, len(samples)) == (["train"], COUNT)


def test_many_one_hot_columns_are_no_pixels(tmp_path):
    def row(n):
        return ",".join([f"p{n}", *("01"[n == place] for place in range(25))])

    table = laid_out(tmp_path, plain, ",".join(["image", *(f"c{n}" for n in range(25))]), row)
    assert labels_in(table) == [f"c{n}" for n in range(COUNT)]


def test_columns_are_named_by_option(tmp_path):
    table = laid_out(tmp_path, plain, "mask,Scan,label,Finding", lambda n: f"p0.jpg,p{n}.jpg,x,{kind(n)}")
    assert labels_in(table, file_column="scan", label_column=["finding"]) == list(map(kind, range(COUNT)))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("gbk", "雏菊 玫瑰"), ("cp1251", "кошка собака"), ("cp1250", "kočka růže"), ("cp1252", "Äpfel Nüsse")],
)
def test_a_code_page_is_detected_and_shown_with_a_label(tmp_path, caplog, encoding, names):
    table = laid_out(tmp_path, plain, "file,label", lambda n: f"p{n}.jpg,{names.split()[n % 2]}", encoding=encoding)
    assert (labels_in(table, encoding=encoding)[:2], caplog.text) == (names.split(), "")
    assert labels_in(table)[:2] == names.split()
    assert "as in `{}`, `{}`. If that looks wrong, pass --encoding".format(*names.split()) in caplog.text


@pytest.mark.parametrize(
    ("picture", "options", "expected"),
    [
        (lambda n: f"train/{kind(n)}.{n}.jpg", {"label_pattern": r"^(.+)\.\d+\."}, kind),
        (lambda n: f"{kind(n)}/x/{n}.jpg", {"label_pattern": r"^([^/]+)/"}, kind),
        (lambda n: f"{n}_{kind(n)}.jpg", {"label_pattern": r"(?P<who>\d+)_(.+)\.", "group_column": "who"}, kind),
        (lambda n: f"faces/{n}_1_2017.jpg", {"label_pattern": r"^(?P<age>\d+)_", **VALUES}, lambda n: f"age {n}.0"),
        (lambda n: f"{n // 2}.5/{n}.jpg", VALUES, lambda n: f"value {n // 2}.5"),
    ],
)
def test_labels_are_found_in_names(tmp_path, picture, options, expected):
    laid_out(tmp_path, picture, "", str).unlink()
    assert labels_in(tmp_path, **options) == list(map(expected, range(COUNT)))


def tags(n):
    return [tag for place, tag in enumerate(("a", "b c", "d")) if n >> place & 1]


@pytest.mark.parametrize(
    ("picture", "header", "row"),
    [
        (lambda n: f"{'val' if n < 6 else 'train'}/p{n}.jpg", "id,label", lambda n: f"p{n},{kind(n)}"),
        (lambda n: f"a/{'Valid' if n < 6 else 'rest'}/{n}.jpg", "file,label", lambda n: f"{n}.jpg,{kind(n)}"),
        (plain, "id,label,phase", lambda n: f"p{n},{kind(n)},{'val' if n < 6 else 'train'}"),
        (plain, "id,breed,is_valid", lambda n: f"p{n},{kind(n)},{n < 6}"),
    ],
)
def test_a_list_keeps_its_splits(tmp_path, picture, header, row):
    table = laid_out(tmp_path, picture, header, row)
    assert (labels_in(table, "validation"), len(labels_in(table))) == (list(map(kind, range(6))), COUNT - 6)


@pytest.mark.parametrize("missing", ["", "NaN", "#N/A"])
@pytest.mark.parametrize(("label", "options"), [(kind, {}), (float, VALUES)])
def test_a_row_with_no_label_is_named_or_skipped_in_any_split(tmp_path, caplog, missing, label, options):
    laid_out(tmp_path, plain, "id,label", lambda n: f"p{n},{label(n)}", "train.csv")
    laid_out(tmp_path, "images/t{}.jpg".format, "id,label", lambda n: f"t{n},{label(n) if n else missing}", "test.csv")
    with pytest.raises(cnn_mr.Error, match=r"test\.csv, line 2: `t0` has no label"):
        table_of(tmp_path, **options)
    assert labels_in(tmp_path, "test", skip_bad=True, **options) == labels_in(tmp_path / "train.csv", **options)[1:]
    assert "Leaving out 1 row with no label" in caplog.text


@pytest.mark.parametrize(
    ("header", "row", "options", "message"),
    [
        ("image,a,b", lambda n: f"p{n},{n % 2},1", {}, "line 3: 2 columns are set.*\n.*--task multi-label"),
        ("image,a,b", lambda n: f"p{n},{n}.5,{n}", {}, "--label-column.*--task regression"),
        ("image,a,b,c", lambda n: f"p{n},1,0,{1 if n else 2}", TAGS, "line 2: `c` should be 0 or 1, not `2`"),
        (
            "image,label,notes",
            lambda n: f"p{n},{kind(n)}," + ('"dark' if n == 3 else ""),
            {},
            "line 5: .*quote left open",
        ),
        (
            "image,label,phase",
            lambda n: f"p{n},a,{('train', 'test')[n % 2] if n else ''}",
            {},
            "line 2: the split should",
        ),
        ("image,tags", lambda n: f"p{n},{'a|b' if n else '?'}", TAGS, "line 2: `p0` has no label"),
        ("", lambda n: f"p{n}.jpg 1,2,{n},9,0", {}, "lists boxes"),
        ("image,a,b,c", lambda n: f"p{n},1,{n % 2},{(1, 0, 0.5)[n % 3]}", TAGS, "line 4: `c` should be 0 or 1"),
        ("image,label", lambda n: f"p{n},a,b", {}, "line 2: .*need quotes"),
        (
            "image,label",
            lambda n: f"p{n // 2},{kind(n)}",
            {},
            "several labels for 12 pictures.*\nPass --task multi-label",
        ),
        ("image,tags", lambda n: f"p{n},a,b", TAGS, "line 2: .*need quotes"),
        ("image,target", lambda n: f"p{n},{n},5", VALUES, "line 2: .*need quotes"),
        ("image,age", lambda n: f"p{n},{n if n != 4 else 'old'}", VALUES, "line 6: `old` is not a number"),
        ("image,age", lambda n: f"p{n},{n}", {"label_column": ["sex"]}, "no column `sex`.*\nIt has `image`, `age`"),
        ("image,label", lambda n: f"q{n},{n}", {}, "Ids without an extension"),
        ("image", lambda n: f"p{n}", {"label_pattern": "(1)"}, "line 2: --label-pattern does not match `p0`"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, header, row, options, message):
    with pytest.raises(cnn_mr.Error, match=message):
        labels_in(laid_out(tmp_path, plain, header, row), **options)


def test_an_id_that_fits_two_pictures_is_refused(tmp_path):
    table = laid_out(tmp_path, *CLASSES["ids"])
    (tmp_path / "images/p3.png").write_text("another")
    with pytest.raises(cnn_mr.Error, match=r"either .*p3\.jpg or .*p3\.png"):
        labels_in(table)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--group-column", "site"], "no table for --group-column"),
        (["--label-pattern", "("], "not a regular expression"),
        (["--label-pattern", "x"], "needs brackets"),
        (["--encoding", "klingon"], "is unknown"),
        (["--task", "tags"], "--task must be"),
        (["--bits", "40"], "--bits must be"),
    ],
)
def test_an_option_that_cannot_apply_is_never_ignored(pictures, tmp_path, flags, message):
    done = cli("prepare", pictures, "--out", tmp_path / "out", *flags)
    assert (done.returncode, message in done.stderr) == (1, True)
