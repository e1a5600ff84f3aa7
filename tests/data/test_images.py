import numpy as np
import pytest

from rfusat import UserError, load_dataset
from tests.data.writers import cifar, mnist, save, tar


def labelled(images, labels):
    return {
        (np.asarray(x, np.uint8).tobytes(), int(y)) for x, y in zip(images, labels, strict=True)
    }


def assert_holds(dataset, batches):
    train, validation, test = (labelled((255 * p.x).round(), p.y) for p in dataset.splits.values())
    assert test == labelled(*batches[-1])
    assert train | validation == set().union(*(labelled(*batch) for batch in batches[:-1]))
    assert len(train) == 9 * len(validation) and not train & validation
    assert dataset.kind == "image" and dataset.test.snr is None


@pytest.mark.parametrize("classes", [10, 100])
def test_every_cifar_layout_is_the_same_dataset(tmp_path, classes):
    hashes, name = set(), f"cifar{classes}"
    for binary in (False, True):
        files, batches = cifar(classes, binary, per_batch=20)
        loose = {f"CIFAR-{classes}-x/{file.upper()}": content for file, content in files.items()}
        packed = {f"cifar-{classes}.tar.gz": tar({f"a/{k}": v for k, v in files.items()}, "gz")}
        for index, layout in enumerate((loose, packed)):
            save(tmp_path / f"{binary}{index}", layout)
            dataset = load_dataset(name, data_dir=tmp_path / f"{binary}{index}")
            assert_holds(dataset, batches)
            assert (dataset.source, dataset.shape) == (name, (3, 32, 32))
            assert len(dataset.classes) == classes
            hashes.add(dataset.hash)
    assert len(hashes) == 1


@pytest.mark.parametrize("folder", ["", "MNIST/raw/", "mnist/"])
@pytest.mark.parametrize("packed", [[False], [True], [False, True]])
def test_mnist_layouts(tmp_path, folder, packed):
    for choice in packed:
        files, batches = mnist(choice)
        save(tmp_path, {folder + name: content for name, content in files.items()})
    dataset = load_dataset("mnist", data_dir=tmp_path)
    assert_holds(dataset, batches)
    assert (dataset.source, dataset.shape) == ("mnist", (1, 28, 28))


def test_training_copies_of_test_images_are_dropped(tmp_path):
    files, _ = cifar(10, binary=True, per_batch=10)
    dataset = load_dataset(save(tmp_path, files | {"data_batch_2.bin": files["test_batch.bin"]}))
    assert (len(dataset.test), dataset.metadata["dropped"]) == (10, 10)


@pytest.mark.parametrize("files", [cifar(10, True), cifar(100, False), mnist()], ids=lambda _: "")
def test_a_missing_or_short_file_is_named(tmp_path, files):
    (name, content), *rest = files[0].items()
    with pytest.raises(UserError, match=f"has no {name.removesuffix('.bin')}"):
        load_dataset(save(tmp_path, dict(rest)))
    save(tmp_path, {name: content[:-5]})
    with pytest.raises(UserError, match=f"{name} is incomplete"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "sizes", "last_class"),
    [
        ("cifar10", [3600, 400, 1000], "truck"),
        ("cifar100", [360, 40, 100], "worm"),
        ("mnist", [7200, 800, 2000], "9"),
    ],
)
def test_real_images(samples, name, sizes, last_class):
    dataset = load_dataset(name, data_dir=samples)
    assert [len(part) for part in dataset.splits.values()] == sizes
    assert dataset.classes[-1] == last_class
    x = dataset.test.x  # neighbouring pixels are alike only if the axes are in the right order
    assert x.diff(dim=2).abs().mean() < 0.08 and x.diff(dim=3).abs().mean() < 0.08
