"""Runs on signals, whose padding changes nothing."""

import json

import jax
import jax.export
import numpy as np
import pytest
from scipy.io import wavfile

import capsjax
from capsjax import analysis
from capsjax.cli.main import main
from capsjax.models.signal_frames import in_frames
from capsjax.settings.keys import Augment
from capsjax.training.augment_signals import augment_signal
from capsjax.training.feed import Streamed
from capsjax.views.signals import padded

from helpers import as_flags, assert_close, normal, plan_of, tiny_config, untrained, with_gradients

KEY = jax.random.key(0)


def bursts(count, seed=0):
    """Noise of 40 to 70 samples. One class raises samples 10 to 15, and one lowers them."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    signals = [0.05 * random.normal(size=random.integers(40, 71)) for _ in labels]
    for signal, label in zip(signals, labels, strict=True):
        signal[10:16] += 0.5 - label
    return signals, labels


@pytest.mark.parametrize(
    ("name", "frame"), [("signal_caps", 1), ("signal_caps", 16), ("signal_cnn", 3)]
)
def test_padding_changes_no_score_gradient_or_statistic(name, frame):
    model = capsjax.create_model(name, 3, frame=frame, channels=(4, 4))
    signals = [normal(n, length, 2) for n, length in enumerate((37, 5, 22))]
    variables = jax.jit(model.init)(KEY, signals[0][None])

    def in_training(length):
        def run(params):
            batch = padded(signals, length)
            output, statistics = model.apply(
                variables | {"params": params}, batch, train=True, mutable=True
            )
            return output.scores, statistics["batch_stats"]

        return with_gradients(run, variables["params"])

    assert_close(in_training(64), in_training(37), 1e-4)
    score = jax.jit(lambda x: model.apply(variables, x).scores)
    assert_close(score(padded(signals, 64))[2], score(signals[2][None])[0])


@pytest.mark.parametrize("frame", [16, 512])
def test_a_long_frame_shows_a_tone_in_its_band_whatever_its_phase(frame):
    tones = np.sin(2 * np.pi * 40.5 / 256 * np.arange(4096) + np.array([[0], [1]]))
    frames, _ = in_frames(np.float32(tones[..., None]), frame)
    spectra = frames[:, frames.shape[1] // 2, 8:]
    assert spectra.argmax(1).tolist() == [40, 40]
    assert_close(spectra[0], spectra[1], 1e-3)
    assert np.exp(4 * spectra[0]).mean() == pytest.approx(0.5, rel=0.01)  # Parseval's theorem.


def test_a_prediction_does_not_depend_on_the_others_or_on_its_form():
    model = untrained(plan_of(tiny_config("", "signal_caps"), bursts(40)))
    signals = [0.3 * normal(n, length) for n, length in enumerate((300, 50, 1, 141, 70))]
    together = model.predict(signals)
    assert np.ptp(together, axis=0).max() > 1e-3
    assert_close(np.concatenate([model.predict(x) for x in signals]), together)
    assert_close(model.predict(padded([x[:, None] for x in signals], 333)), together)
    assert_close(model.predict(padded([x[:, None] for x in signals], 333)[..., 0]), together)
    with pytest.raises(capsjax.InputError, match="same units"):
        model.predict(signals[1] * 2**15)
    with pytest.raises(capsjax.InputError, match="has 3 channels, and needs 1"):
        model.predict(normal(0, 2, 50, 3))


def test_signals_in_tiny_units_are_scaled_like_any():
    signals, labels = bursts(40)
    inputs = []
    for unit in (1, 1e-12):
        view = plan_of(tiny_config("", "signal_caps"), ([unit * x for x in signals], labels)).view
        inputs.append(view.preprocessing(view.model_inputs(unit * signals[0])))
    assert_close(*inputs, 1e-4)


def test_one_long_recording_does_not_lengthen_every_batch():
    signals, labels = bursts(40)
    data = {"x_train": [np.arange(50_000) / 50_000, *signals[1:]], "y_train": labels}
    plan = plan_of(
        tiny_config("", "signal_caps", data__validation_fraction=0),
        data | {"x_test": [-signals[0]], "y_test": [1]},
    )
    assert plan.view.preprocessing.shape[0] <= 4 * 70 and isinstance(plan.feed, Streamed)
    parts, _ = plan.view.batches(plan.dataset.splits["train"])(np.array([0, 0, 1]), [[0], [1], [2]])
    assert parts[0, 0] != parts[1, 0] and np.isfinite(parts[:2]).all()
    assert np.isfinite(parts[2]).sum() == len(signals[1])


@pytest.mark.parametrize(
    "key", ["shift", "zoom", "crop", "flip", "brightness", "contrast", "cutout", "noise"]
)
def test_augmentation_changes_a_signal_and_keeps_its_padding(key):
    signal, settings = normal(0, 30, 2), Augment(**{key: True if key == "flip" else 0.3})
    change = jax.jit(jax.vmap(lambda k, x: augment_signal(k, x, settings), (0, None)))
    alone, in_a_batch = (
        change(jax.random.split(KEY, 8), x) for x in (signal, padded([signal], 50)[0])
    )
    assert abs(alone - signal).max() > 0.1 and np.isnan(in_a_batch[:, 30:]).all()
    assert_close(in_a_batch[:, :30], alone)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "frame"), [("signal_caps", 16), ("signal_cnn", 3)])
def test_onnx_takes_padded_signals_and_gives_a_targets_own_units(name, frame, tmp_path):
    pytest.importorskip("jax2onnx")
    signals, _ = bursts(40)
    config = tiny_config("", name, model__frame=frame)
    model = untrained(plan_of(config, (signals, 500 + 100 * normal(0, 40))))
    capsjax.export(model, path := tmp_path / "model.onnx")
    batch = padded([x[:40, None] for x in signals[:5]], model.preprocessing.shape[0])
    [values] = (
        pytest.importorskip("onnxruntime").InferenceSession(path).run(None, {"images": batch})
    )
    assert values == pytest.approx(model.predict(batch), abs=0.01) and 0 < values.mean() < 1000


def test_a_model_and_data_of_other_kinds_are_refused():
    with pytest.raises(capsjax.InputError, match="has signals.*Try --model=signal_caps"):
        plan_of(tiny_config("", "rescaps"), bursts(40))
    with pytest.raises(capsjax.InputError, match="takes signals only. Try --model=rescaps"):
        plan_of(tiny_config("", "signal_caps"), (normal(0, 40, 8, 8), np.arange(40) % 2))


@pytest.mark.slow
def test_sound_goes_through_the_commands(tmp_path, capsys):
    signals, labels = bursts(80)
    for number, (signal, label) in enumerate(zip(signals, labels, strict=True)):
        (home := tmp_path / "data" / ("up", "down")[label]).mkdir(parents=True, exist_ok=True)
        wavfile.write(home / f"{number}.wav", 8000, np.int16(signal * 2**15))
    run, first = tmp_path / "run", tmp_path / "data" / "up" / "0.wav"
    assert main(["inspect", f"--data={tmp_path / 'data'}", f"--workdir={tmp_path / 'seen'}"]) == 0
    flags = [f"--data={tmp_path / 'data'}", "--steps=80", "--config.model.channels=8,8"]
    assert main(["train", *flags, f"--workdir={run}"]) == 0
    assert json.loads((run / "result.json").read_text())["test_accuracy"] == 1
    assert main(["evaluate", str(run)]) == 0 and main(["report", str(run)]) == 0
    assert "Where it looked" in (run / "report.html").read_text("utf-8")
    assert main(["heatmap", str(run), str(first), f"--output={tmp_path / 'heat'}"]) == 0
    assert (tmp_path / "heat" / "0.png").is_file()

    model = capsjax.load(run)
    heat = analysis.heat_map(model, first)
    assert heat.shape == signals[0].shape and 8 <= heat.argmax() < 18
    assert_close(model.predict(first), model.predict(signals[0]), 1e-3)
    np.savetxt(tmp_path / "new.csv", [x[:40] for x in signals[:2]], delimiter=",")
    capsys.readouterr()
    assert main(["predict", str(run), str(tmp_path / "new.csv")]) == 0
    assert [x.split()[1] for x in capsys.readouterr().out.splitlines()[-2:]] == ["up", "down"]
    wavfile.write(tmp_path / "fast.wav", 16000, np.float32(signals[0]))
    assert main(["predict", str(run), str(tmp_path / "fast.wav")]) == 2
    assert "fast.wav: its sample rate is 16,000 Hz" in capsys.readouterr().err

    capsjax.export(model, tmp_path / "m.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "m.stablehlo").read_bytes()))
    batch = padded([x[:40, None] for x in signals[:3]], model.preprocessing.shape[0])
    assert_close(exported.call(batch), model.predict(batch), 1e-4)


@pytest.mark.slow
def test_values_of_signals_are_compared_by_folds_beside_a_cnn(tmp_path):
    gains = np.random.default_rng(0).uniform(1, 5, 60)
    signals = gains[:, None] * np.sin(np.arange(32) + normal(0, 60, 1)) + 0.1 * normal(1, 60, 32)
    np.savez(tmp_path / "waves.npz", x_train=signals, y_train=gains)
    config = tiny_config(tmp_path / "waves.npz", "signal_caps", steps=100, data__folds=2)
    flags = [*as_flags(config), "--seeds=2", "--rules=uniform", f"--workdir={tmp_path / 'c'}"]
    assert main(["compare", *flags]) == 0
    rows = json.loads((tmp_path / "c" / "compare.json").read_text())
    assert [(x["variant"], x["test_count"]) for x in rows] == [("uniform", 60), ("cnn", 60)]
    assert all(x["score"] < 0.5 for x in rows)
