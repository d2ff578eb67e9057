"""Reads tables with typed columns: Parquet, pandas frames and Hugging Face datasets."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

from tempflax.data.columns import choose_columns
from tempflax.data.scan import CHUNK_ROWS, Cells, Scan
from tempflax.data.sources import is_frame

_BATCH_ROWS = 2048
Path = tuple[str, ...]


def read_in_memory(source: Any, scan: Scan) -> Iterator[Cells]:
    scan.unit = "position"
    return _read_frame(source, scan) if is_frame(source) else _read_dataset(source, scan)


def contents(source: Any) -> Iterator[bytes]:
    """Bytes that stand for every name and value in a frame or a dataset."""
    if is_frame(source):
        frame = _with_index(source)
        for position, name in enumerate(frame.columns):
            for start in range(0, len(frame), CHUNK_ROWS):
                values = _listed(frame.iloc[start : start + CHUNK_ROWS, position])
                yield repr((name, values)).encode()
    else:
        yield repr(source.features).encode()
        for table in source.with_format("arrow").iter(_BATCH_ROWS):
            yield repr(table.to_pydict()).encode()


def _with_index(frame: Any) -> Any:
    """Dates are often the index, and an unnamed index of dates is called `date` here."""
    if frame.index.dtype.kind == "M" and frame.index.name is None:
        frame = frame.rename_axis("date")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _listed(series: Any) -> list[Any]:
    return series.astype(object).where(series.notna(), None).tolist()


def _read_frame(frame: Any, scan: Scan) -> Iterator[Cells]:
    scan.layout.format = "DataFrame"
    frame = _with_index(frame)
    columns = choose_columns([str(name) for name in frame.columns], scan)
    for start in range(0, len(frame), CHUNK_ROWS):
        part = frame.iloc[start : start + CHUNK_ROWS]
        picked = {role: _listed(part.iloc[:, position]) for role, position in columns.items()}
        yield Cells(range(start, start + len(part)), **picked)


def _read_dataset(dataset: Any, scan: Scan) -> Iterator[Cells]:
    scan.layout.format = "Hugging Face dataset"
    if dataset.features is None:
        raise scan.error("the dataset does not state its columns. Give it `features`.")
    paths = _choose_paths(dataset.features.arrow_schema, scan)
    wanted = dataset.select_columns(list(dict.fromkeys(path[0] for path in paths.values())))
    names = None
    if "label" in paths:
        names = getattr(dataset.features[paths["label"][0]], "names", None)
    for cells in _read_arrow(wanted.with_format("arrow").iter(_BATCH_ROWS), paths, first=0):
        yield with_class_names(cells, names)


def with_class_names(cells: Cells, names: list[str] | None) -> Cells:
    """A ClassLabel column stores positions in `names`, and -1 for no label."""
    if names and cells.label is not None:
        cells.label = [None if i is None or i < 0 else names[i] for i in cells.label]
    return cells


def read_parquet(file: IO[bytes], scan: Scan) -> Iterator[Cells]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    scan.layout.format, scan.unit = "Parquet", "row"
    try:
        # With a buffer and no prefetch, memory does not grow with the size of a row group.
        parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        paths = _choose_paths(parquet.schema_arrow, scan)
        wanted = [".".join(path) for path in paths.values()]
        batches = parquet.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False)
        yield from _read_arrow(batches, paths, first=1)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise scan.error(f"the Parquet file is damaged or cut off ({error}).") from None


def _choose_paths(schema: Any, scan: Scan) -> dict[str, Path]:
    import pyarrow as pa

    def leaves(fields: Any, parent: Path) -> Iterator[Path]:
        for field in fields:
            if pa.types.is_struct(field.type):
                yield from leaves(field.type, (*parent, field.name))
            else:
                yield (*parent, field.name)

    paths = list(leaves(schema, ()))
    chosen = choose_columns([".".join(path) for path in paths], scan)
    return {role: paths[position] for role, position in chosen.items()}


def _read_arrow(batches: Iterable[Any], paths: dict[str, Path], first: int) -> Iterator[Cells]:
    import pyarrow as pa
    import pyarrow.compute as pc

    for batch in batches:
        picked = {}
        for role, (name, *inner) in paths.items():
            column = pc.struct_field(batch[name], inner) if inner else batch[name]
            if role == "date" and pa.types.is_timestamp(column.type):
                column = column.cast(pa.timestamp(column.type.unit))  # The stored UTC, unzoned.
                column = column.cast(pa.date32())
            picked[role] = column.to_pylist()
        if len(batch):
            yield Cells(range(first, first + len(batch)), **picked)
        first += len(batch)
