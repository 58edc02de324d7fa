"""An HTML page that needs no other file."""

import base64
from html import escape

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; overflow-wrap: anywhere }
body { max-width: 70rem; margin: 1.5rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem } h2 { font-size: 1.15rem; margin: 2.2rem 0 .3rem } p, small { color: #566070 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2rem .5rem; text-align: right; border-bottom: 1px solid #e3e7ec }
tr > :first-child { text-align: left; position: sticky; left: 0; background: white; min-width: 4.5rem }
tr > :first-child, .wraps :is(th, td) { overflow-wrap: anywhere }
.matrix tr > :first-child { max-width: 35vw }
.wraps td:nth-child(2) { min-width: 4.5rem } .wraps tr > :last-child { overflow-wrap: normal }
.scroll { overflow-x: auto }
.matrix { font-size: 12px } .matrix th { font-weight: 400; padding: 0 .4rem }
.matrix td { padding: 0 .2rem; min-width: 1.4rem; text-align: center; border: 1px solid #eef1f4 }
.matrix thead th { max-height: 12rem }
.matrix thead th { writing-mode: vertical-rl; rotate: 180deg; text-align: left; padding: .4rem 0; border: 0 }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(18rem, 100%), 1fr)); gap: 1rem }
.crops { display: grid; grid-template-columns: repeat(auto-fill, minmax(9rem, 1fr)); gap: 1rem }
.crops img { aspect-ratio: 1; object-fit: contain; background: #f2f4f7 }
figure { margin: 0; font-size: 13px } figure img { width: 100% }
.mistake img { width: 50%; aspect-ratio: 1; object-fit: contain; background: #f2f4f7 }
@media (max-width: 30rem) { table { font-size: 13px } th, td { padding: .2rem .3rem } }
"""


def page(title: str, body: str) -> str:
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title><style>{STYLE}</style>
<main><h1>{escape(title)}</h1>
{body}
</main></html>
"""


def image(kind: str, data: bytes, alt: str) -> str:
    return f'<img alt="{escape(alt)}" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'
