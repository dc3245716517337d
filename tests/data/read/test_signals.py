"""Signals from arrays, tables and folders, and their copies."""

import numpy as np
import pytest
from scipy.io import wavfile

import capsjax
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset
from capsjax.data.split.copies import find_families
from capsjax.data.split.sketches import sketches_of
from capsjax.ragged import Ragged

from helpers import assert_close, normal

SIGNALS = normal(0, 30, 20).round(3)
LABELS = np.arange(30) % 3
UNEVEN = [x[: 10 + n % 11] for n, x in enumerate(SIGNALS)]
TIMES = [f"t{n}" for n in range(20)]


def read(source, **flags):
    return load_dataset(source, Reading(**flags))


def assert_has(dataset, signals, labels=LABELS):
    train = dataset.splits["train"]
    assert dataset.axes == 1 and train.labels.tolist() == list(labels)
    for ours, theirs in zip(train.images.each(), signals, strict=True):
        assert_close(ours, np.reshape(theirs, (len(theirs), -1)), 1e-4)


def write(path, rows, separator=","):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def with_nan(signals):
    return np.array([np.r_[x, [np.nan] * (20 - len(x))] for x in signals])


def test_an_array_of_two_axes_is_signals_and_so_is_a_list_of_any_lengths():
    assert_has(read((SIGNALS, LABELS)), SIGNALS)
    assert_has(read((UNEVEN, LABELS)), UNEVEN)
    assert_has(read((pairs := [np.c_[x, -x] for x in UNEVEN], LABELS)), pairs)
    assert_has(read((with_nan(UNEVEN), LABELS)), UNEVEN)


def test_the_channels_of_an_array_are_on_its_short_axis():
    signals = normal(0, 30, 40, 3)
    assert read((signals, LABELS)).axes == 2 and "--axes=1" in read((signals, LABELS)).notes[0]
    assert_has(read((signals, LABELS), axes=1), signals)
    assert_has(read((signals.swapaxes(1, 2), LABELS), axes=1), signals)
    wide = normal(0, 30, 20, 30)
    with pytest.raises(capsjax.InputError, match=r"(?s)channels=20.*channels=30"):
        read((wide, LABELS), axes=1)
    assert_has(read((wide, LABELS), axes=1, channels=30), wide)


SHEETS = {
    "label first": lambda x, y: [[y, *x] for x, y in zip(x, y, strict=True)],
    "label last": lambda x, y: [[*x, float(y)] for x, y in zip(x, y, strict=True)],
    "words": lambda x, y: [[*x, "abc"[y] * 2] for x, y in zip(x, y, strict=True)],
    "headed": lambda x, y: [["Class", *TIMES], *SHEETS["label first"](x, y)],
    "titled": lambda x, y: [["Recorded in May"], [], *SHEETS["headed"](x, y), [""] * 21],
    "wavelengths": lambda x, y: [
        ["kind", *np.arange(20) * 2.5 + 400],
        *SHEETS["label first"](x, y),
    ],
    "by pandas": lambda x, y: [
        ["", *range(21)],
        *([n, *row] for n, row in enumerate(SHEETS["label first"](x, y))),
    ],
    "with ids": lambda x, y: [[f"r{n}", *row] for n, row in enumerate(SHEETS["label first"](x, y))],
}


@pytest.mark.parametrize("sheet", SHEETS)
@pytest.mark.parametrize(
    "signals", [SIGNALS, UNEVEN, with_nan(UNEVEN)], ids=["even", "short", "nan"]
)
def test_a_sheet_has_a_signal_on_each_line(sheet, signals, tmp_path):
    rows, expected = SHEETS[sheet](signals, LABELS), SIGNALS if signals is SIGNALS else UNEVEN
    assert_has(read(write(tmp_path / "comma.csv", rows)), expected)
    assert_has(read(write(tmp_path / "tab.tsv", rows, "\t")), expected)
    commas = [[str(x).replace(".", ",") for x in row] for row in rows]
    assert_has(read(write(tmp_path / "semicolon.csv", commas, ";")), expected)
    assert_has(read(write(tmp_path / "commas.tsv", commas, "\t")), expected)


def test_columns_that_were_sorted_by_the_alphabet_are_put_back_in_order(tmp_path):
    columns = sorted(zip(*SHEETS["headed"](SIGNALS, LABELS), strict=True))
    assert_has(read(write(tmp_path / "sorted.csv", zip(*columns, strict=True))), SIGNALS)


def test_a_sheet_may_have_channels_groups_splits_and_a_target(tmp_path):
    header = ["patient", "split", "octane", *TIMES[:10], *(f"u{n}" for n in range(10))]
    rows = [[f"p{n // 3}", "train" if n < 24 else "test", n / 4, *x] for n, x in enumerate(SIGNALS)]
    dataset = read(write(tmp_path / "fuel.csv", [header, *rows]))
    assert_has(
        dataset, SIGNALS[:24].reshape(-1, 2, 10).swapaxes(1, 2), [[n / 4] for n in range(24)]
    )
    assert dataset.class_names == ("octane",) and len(set(dataset.splits["test"].groups)) == 2


def test_where_either_end_may_be_the_label_the_user_is_asked(tmp_path):
    path = write(tmp_path / "both.csv", [[n / 8, *x] for n, x in enumerate(SIGNALS)])
    with pytest.raises(capsjax.InputError, match=r"(?s)--label=last.*--target=first"):
        read(path)
    assert_has(read(path, target="first"), SIGNALS, [[n / 8] for n in range(30)])


def test_lines_that_may_be_square_images_are_not_guessed(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 256))
    path = write(tmp_path / "digits.csv", np.c_[LABELS, pixels])
    with pytest.raises(capsjax.InputError, match="--axes=1"):
        read(path)
    assert_has(read(path, axes=1), pixels)


def write_ts(path, signals, labels, tag="@classLabel true 0 1 2"):
    texts = (":".join(",".join(map(str, x)) for x in np.atleast_2d(signal.T)) for signal in signals)
    lines = (f"{text}:{label}" for text, label in zip(texts, labels, strict=True))
    path.write_text("\n".join(["# A note", "@problemName Made", tag, "@data", *lines]))
    return path


def test_the_last_word_for_a_split_in_a_name_counts(tmp_path):
    for name in ("StressTest_TRAIN.ts", "StressTest_TEST.ts"):
        write_ts(tmp_path / name, SIGNALS, LABELS)
    assert read(tmp_path).splits.keys() == {"train", "test"}


def test_the_archives_files_are_read_with_their_splits(tmp_path):
    signals = [np.c_[x, -x] for x in UNEVEN]
    write_ts(tmp_path / "Made_TEST.ts", signals[:6], LABELS[:6])
    write(tmp_path / "Made_TRAIN.tsv", SHEETS["label first"](SIGNALS, LABELS), "\t")
    for source in (write_ts(tmp_path / "Made_TRAIN.ts", signals, LABELS), tmp_path):
        assert_has(dataset := read(source), signals)
        assert dataset.splits["test"].paths.tolist() == [f"Made_TEST.ts:{n}" for n in range(5, 11)]
    amounts = write_ts(tmp_path / "amounts.ts", SIGNALS, LABELS, "@targetLabel true")
    assert read(amounts).task.name == "values"
    assert read(write_ts(tmp_path / "names.ts", SIGNALS, LABELS / 2)).task.classes == 3


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("oops", "'oops' is no number"), ("inf", "sample 5 is inf"), ("", "sample 5 is nan")],
)
def test_an_unreadable_line_is_named_with_its_cause(cell, cause, tmp_path):
    rows = SHEETS["headed"](SIGNALS, LABELS)
    rows[3][5] = cell
    with pytest.raises(capsjax.InputError, match=f"ecg.csv:4: {cause}"):
        read(path := write(tmp_path / "ecg.csv", rows))
    kept = np.arange(30) != 2
    assert_has(read(path, skip_unreadable=True), SIGNALS[kept], LABELS[kept])


def test_a_value_in_an_array_that_is_not_finite_is_named():
    signals = SIGNALS.copy()
    signals[7, 3] = np.nan
    with pytest.raises(capsjax.InputError, match=r"x_train\[7\] in .*sample 4 is nan"):
        read((signals, LABELS))


def test_a_label_for_each_sample_is_not_taken_for_many_classes():
    with pytest.raises(capsjax.InputError, match="none for a sample"):
        read((SIGNALS, SIGNALS > 0))


def write_folders(root, save, suffix):
    """Gives the signals in the order of their paths."""
    order = np.argsort(LABELS, kind="stable")
    for number in order:
        (home := root / "abc"[LABELS[number]]).mkdir(exist_ok=True)
        save(home / f"patient{number // 6}_{number:02}{suffix}", UNEVEN[number] / 4)
    return [UNEVEN[number] / 4 for number in order]


WRITERS = {
    "npy": np.save,
    "float.wav": lambda path, x: wavfile.write(path, 8000, x),
    "16.WAV": lambda path, x: wavfile.write(path, 8000, np.int16(x * 2**15)),
    "32.wav": lambda path, x: wavfile.write(path, 8000, np.int32(x * 2**31)),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_class_folders_hold_signals_whose_names_give_their_groups(kind, tmp_path):
    signals = write_folders(tmp_path, WRITERS[kind], f".{kind.split('.')[-1]}")
    assert_has(dataset := read(tmp_path), signals, sorted(LABELS))
    assert len(set(dataset.groups)) == 5


def test_files_of_unlike_lengths_show_which_axis_has_the_channels(tmp_path):
    signals = write_folders(tmp_path, lambda path, x: np.save(path, [x, -x]), ".npy")
    assert_has(read(tmp_path), [np.c_[x, -x] for x in signals], sorted(LABELS))


def test_a_list_may_name_sound_files(tmp_path):
    signals = write_folders(tmp_path, WRITERS["16.WAV"], ".wav")
    rows = [[x.name, n / 2] for n, x in enumerate(sorted(tmp_path.glob("*/*.wav")))]
    path = write(tmp_path / "list.csv", [["file", "pitch"], *rows])
    assert_has(read(path), signals, [[n / 2] for n in range(30)])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda x: wavfile.write(x, 44100, SIGNALS[0]),
            "its sample rate is 44,100 Hz, and the others have 8,000",
        ),
        (lambda x: wavfile.write(x, 8000, np.float32([0, np.inf])), "sample 2 is inf"),
        (lambda x: wavfile.write(x, 8000, np.float32([])), "it has no samples"),
        (lambda x: x.write_bytes(b"ID3 is no WAV"), "it is not a whole WAV"),
        (lambda x: x.write_bytes(x.read_bytes()[:-10]), "it is not a whole WAV"),
    ],
)
def test_a_sound_file_that_does_not_fit_is_named_with_its_cause(spoil, cause, tmp_path):
    write_folders(tmp_path, WRITERS["16.WAV"], ".wav")
    spoil(tmp_path / "a" / "patient0_00.wav")
    with pytest.raises(capsjax.InputError, match=f"patient0_00.wav: {cause}"):
        read(tmp_path)
    assert len(read(tmp_path, skip_unreadable=True).splits["train"]) == 29


def test_a_pickle_is_never_loaded(tmp_path):
    write_folders(tmp_path, np.save, ".npy")
    np.save(tmp_path / "b" / "odd.npy", np.array([{}, {}]), allow_pickle=True)
    with pytest.raises(capsjax.InputError, match=r"odd.npy: it is not a whole .npy file"):
        read(tmp_path)


@pytest.mark.parametrize("length", [24, 150, 5000])
def test_a_signal_that_was_rounded_is_a_copy_and_a_like_heartbeat_is_none(length):
    beats = np.sin(np.linspace(0, 9, length))[:, None] + 0.02 * normal(0, 200, length, 1)
    others = [beats[0].round(3), np.float16(beats[1]), beats[2], 2 * beats[3], beats[4, :-1]]
    families = find_families(sketches_of(Ragged.listed([*beats, *others])))
    assert families[200:203].tolist() == families[:3].tolist() and len(set(families)) == 202


def test_a_folder_of_pixel_tables_is_not_taken_for_signals(tmp_path):
    rows = [["label", *(f"pixel{n}" for n in range(16))], *np.c_[LABELS, SIGNALS[:, :16]]]
    write(tmp_path / "train.csv", rows)
    (tmp_path / "notes.txt").write_bytes("Étude".encode("latin-1"))
    with pytest.raises(capsjax.InputError, match=r"--data=.*train.csv"):
        read(tmp_path)
    assert_has(read(tmp_path, axes=1), SIGNALS[:, :16])
