"""What setup.py decides to compile."""

import pytest

import setup


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives a machine these programs, each printing one text."""

    def install(**programs):
        for name, text in programs.items():
            path = tmp_path / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\necho '{text}'\n")
            path.chmod(0o755)

    which = setup.shutil.which
    monkeypatch.setattr(setup.shutil, "which", lambda name: None if "/usr" in name else which(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH", "TORCH_CUDA_ARCH_LIST", "LIT_BERT_CUDA"):
        monkeypatch.delenv(name, raising=False)
    return install


KNOWN = "release 11.8, V11.8.89\ncompute_75\ncompute_80\ncompute_86\ncompute_90"


def architectures():
    return setup.cuda_options()["CMAKE_CUDA_ARCHITECTURES"]


@pytest.mark.parametrize(
    ("newer", "added"), [("", ""), ("compute_100 compute_103 compute_120", ";100-real;120-real")]
)
def test_with_no_card_it_builds_for_all_that_nvcc_knows(machine, newer, added):
    machine(nvcc=f"{KNOWN} {newer}")
    assert architectures() == f"75-real;80-real;86-real;90-real;90-virtual{added}"


def test_native_needs_a_card(machine, monkeypatch):
    machine(nvcc=KNOWN)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "native")
    with pytest.raises(SystemExit, match="nvidia-smi lists none"):
        setup.cuda_options()


@pytest.mark.parametrize("listed", ["", "native"])
@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ("8.6\n8.6", "86-real;86-virtual"),
        ("8.0\n6.1\n7.5", "75-real;75-virtual;80-real;80-virtual"),
        ("12.0", "90-real;90-virtual"),
    ],
)
def test_with_cards_it_builds_for_those(machine, monkeypatch, listed, cards, expected):
    machine(nvcc=KNOWN, nvidia_smi=cards)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert architectures() == expected


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("8.0;9.0a", "80-real;90-real"),
        ("6.0 7.0 7.5 12.0+PTX", "75-real;120-real;120-virtual"),
        ("Ampere+PTX", "80-real;86-real;86-virtual"),
    ],
)
def test_the_list_of_torch_wins(machine, monkeypatch, listed, expected):
    machine(nvcc=KNOWN, nvidia_smi="7.5")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert architectures() == expected


def test_a_list_that_cannot_be_read(machine, monkeypatch):
    machine(nvcc=KNOWN)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "sm_80")
    with pytest.raises(SystemExit, match=r"TORCH_CUDA_ARCH_LIST .* not sm_80"):
        setup.cuda_options()


@pytest.mark.parametrize(
    ("programs", "reason"),
    [
        ({}, "no nvcc"),
        ({"nvcc": KNOWN, "nvidia_smi": "7.0"}, "capability 7.5"),
        ({"nvcc": "release 11.7, V11.7.99"}, "nvcc 11.8 or newer, but .* is 11.7"),
    ],
)
def test_it_does_without_cuda_unless_that_is_demanded(machine, monkeypatch, programs, reason):
    machine(**programs)
    with pytest.warns(UserWarning, match=reason):
        assert setup.cuda_options() == {}
    monkeypatch.setenv("LIT_BERT_CUDA", "1")
    with pytest.raises(SystemExit, match=reason):
        setup.cuda_options()


def test_cuda_can_be_declined(machine, monkeypatch):
    machine(nvcc=KNOWN)
    monkeypatch.setenv("LIT_BERT_CUDA", "0")
    assert setup.cuda_options() == {}
