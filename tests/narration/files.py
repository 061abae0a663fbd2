"""Making books, and hearing what was made of them."""

import html
import io
import zipfile

import av
import numpy as np

from tests.batch.stand_in import RATE

_CONTAINER = """<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container"><rootfiles>
<rootfile full-path="OPS/book.opf"/></rootfiles></container>"""
_PACKAGE = """<package xmlns="http://www.idpf.org/2007/opf">
<metadata xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>Rain &amp; Café</dc:title>
<dc:creator>The Author</dc:creator><meta name="cover" content="cover"/></metadata>
<manifest><item id="cover" href="cover.png" media-type="image/png"/>{}</manifest>
<spine>{}</spine></package>"""
_PAGE = """<?xml version="1.0" encoding="utf-8"?>
<html xmlns="http://www.w3.org/1999/xhtml"><head><title>Unspoken</title></head>
<body>{}</body></html>"""


def picture(codec="png"):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width = encoder.height = 16
    encoder.pix_fmt = "rgb24" if codec == "png" else "yuvj420p"
    frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
    return b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None)))


def epub(documents, contents, version=3, others=()):
    """`documents` gives each file's body in reading order, and `contents` each link's title."""
    items = [f'<item id="{name}" href="{name}"/>' for name in sorted(documents)]
    files = {f"OPS/{name}": _PAGE.format(documents[name]) for name in sorted(documents)}
    if version == 3:
        items.append('<item id="nav" href="nav.xhtml" properties="nav"/>')
        links = (f'<li><a href="{href}">{title}</a></li>' for href, title in contents.items())
        files["OPS/nav.xhtml"] = _PAGE.format(f'<nav epub:type="toc">{"".join(links)}</nav>')
    else:
        items.append('<item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>')
        point = '<navPoint><navLabel><text>{1}</text></navLabel><content src="{0}"/></navPoint>'
        points = "".join(point.format(*link) for link in contents.items())
        files["OPS/toc.ncx"] = f"<ncx><navMap>{points}</navMap></ncx>"
    spine = "".join(f'<itemref idref="{name}"/>' for name in documents)
    files["OPS/book.opf"] = _PACKAGE.format("".join(items), spine)
    files |= {"META-INF/container.xml": _CONTAINER, "OPS/cover.png": picture(), **dict(others)}
    return _zipped(files)


def docx(paragraphs, note=""):
    """A paragraph is its text, or else WordprocessingML."""
    run = '<w:r><w:t xml:space="preserve">{}</w:t></w:r>'
    contents = (own if own[:3] == "<w:" else run.format(html.escape(own)) for own in paragraphs)
    body = "".join(f"<w:p>{own}</w:p>" for own in contents)
    root = (
        '<w:{0} xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">{1}</w:{0}>'
    )
    footnote = f'<w:footnote w:id="1"><w:p>{run.format(note)}</w:p></w:footnote>'
    return _zipped(
        {
            "word/document.xml": root.format("document", f"<w:body>{body}</w:body>"),
            "word/footnotes.xml": root.format("footnotes", footnote),
        }
    )


def srt(*cues):
    """Each cue is its start and its text, and lasts a second."""
    times = "00:00:{:06.3f} --> 00:00:{:06.3f}"
    return "".join(f"1\n{times.format(start, start + 1)}\n{text}\n\n" for start, text in cues)


def _zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def decoded(path):
    with av.open(str(path)) as file:
        resampler = av.AudioResampler("flt", "mono", RATE)
        frames = [own for frame in file.decode(audio=0) for own in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def sounds(samples, dbfs=-45, least_gap=0.08):
    """The start and end of each stretch of sound, in seconds."""
    power = np.square(samples[: len(samples) // 120 * 120]).reshape(-1, 120).mean(axis=1)
    times = np.flatnonzero(power > 10 ** (dbfs / 10)) * 120 / RATE
    runs = np.split(times, np.flatnonzero(np.diff(times) > least_gap) + 1)
    return np.array([(run[0], run[-1] + 120 / RATE) for run in runs])


def gaps(samples, **options):
    spans = sounds(samples, **options)
    return spans[1:, 0] - spans[:-1, 1]


def pitches(samples):
    """Of each stretch of sound, to the nearest 100 Hz."""
    pieces = (samples[round(start * RATE) : round(end * RATE)] for start, end in sounds(samples))
    return [round(np.abs(np.fft.rfft(own)).argmax() * RATE / len(own), -2) for own in pieces]


def ffmpeg_loudness(samples):
    """In LUFS, by a meter that is not ours."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=RATE, format="flt", layout="mono")
    graph.link_nodes(source, graph.add("ebur128", "metadata=1"), graph.add("abuffersink"))
    graph.configure()
    frame = av.AudioFrame.from_ndarray(np.pad(samples, RATE)[None], "flt", "mono")
    frame.sample_rate = RATE
    graph.push(frame)
    for _ in range(len(samples) * 10 // RATE + 15):
        last = graph.pull()
    return float(last.metadata["lavfi.r128.I"])
