"""The words for symbols, currencies and units. Each table has a column for each language."""

from typing import NamedTuple

from cosyvoice_vllm.text.language import EUROPEAN


class Noun(NamedTuple):
    one: str
    few: str  # after 2, 3 and 4 in Russian, where it is also the genitive
    many: str
    is_feminine: bool


def _table(rows: str) -> dict[str, dict[str, str]]:
    """Each row is `symbols: de; fr; es; it; ru`, and may go on in a line that is indented more."""
    table: dict[str, dict[str, str]] = {language: {} for language in EUROPEAN}
    for row in rows.replace("\n        ", " ").strip().split("\n"):
        symbols, _, columns = row.partition(": ")
        for language, words in zip(EUROPEAN, columns.split("; "), strict=True):
            table[language] |= dict.fromkeys(symbols.split(), words)
    return table


def _nouns(rows: str) -> dict[str, dict[str, Noun]]:
    """A noun is `one[/few][/many]`, after a `*` if it is feminine. `-s` adds to the first form."""
    return {
        language: {symbol: _noun(forms) for symbol, forms in column.items()}
        for language, column in _table(rows).items()
    }


def _noun(written: str) -> Noun:
    one, *others = written.removeprefix("*").split("/")
    forms = [one + form[1:] if form[0] == "-" else form for form in others] or [one]
    return Noun(one, forms[0], forms[-1], written[0] == "*")


SYMBOLS = _table("""
    +: plus; plus; más; più; плюс
    −: minus; moins; menos; meno; минус
    × ⋅: mal; fois; por; per; умножить на
    ÷ ⁄: durch; divisé par; entre; diviso; разделить на
    =: gleich; égale; igual a; uguale a; равно
    <: kleiner als; inférieur à; menor que; minore di; меньше
    >: größer als; supérieur à; mayor que; maggiore di; больше
    ≈: ungefähr; environ; aproximadamente; circa; примерно
    ±: plus minus; plus ou moins; más menos; più o meno; плюс-минус
    √: Wurzel aus; racine de; raíz de; radice di; корень из
    ^: hoch; puissance; elevado a; elevato a; в степени
    &: und; et; y; e; и
    @: at; arobase; arroba; chiocciola; собака
    §: Paragraf; paragraphe; párrafo; paragrafo; параграф
    №: Nummer; numéro; número; numero; номер
    →: bis; à; a; a; до
    ✓: ja; oui; sí; sì; да
    ✗: nein; non; no; no; нет
""")
# Marks that are read only inside a number or an address.
WORDS = _table("""
    ,: Komma; virgule; coma; virgola; запятая
    .: Punkt; point; punto; punto; точка
    /: Schrägstrich; slash; barra; barra; слэш
    -: Bindestrich; tiret; guion; trattino; дефис
    _: Unterstrich; tiret bas; guion bajo; trattino basso; подчёркивание
    per: pro; par; por; per; за
    of: von; sur; de; su; из
    cents: und; et; con; e; и
""")
MONTHS = _table("""
    1: Januar; janvier; enero; gennaio; января
    2: Februar; février; febrero; febbraio; февраля
    3: März; mars; marzo; marzo; марта
    4: April; avril; abril; aprile; апреля
    5: Mai; mai; mayo; maggio; мая
    6: Juni; juin; junio; giugno; июня
    7: Juli; juillet; julio; luglio; июля
    8: August; août; agosto; agosto; августа
    9: September; septembre; septiembre; settembre; сентября
    10: Oktober; octobre; octubre; ottobre; октября
    11: November; novembre; noviembre; novembre; ноября
    12: Dezember; décembre; diciembre; dicembre; декабря
""")
CURRENCIES = _nouns("""
    € EUR: Euro; euro/-s; euro/-s; euro; евро
    $ US$ USD: Dollar; dollar/-s; dólar/-es; dollaro/dollari; доллар/-а/-ов
    £ GBP: Pfund; *livre/-s; *libra/-s; *sterlina/sterline; фунт/-а/-ов
    ₽ RUB руб: Rubel; rouble/-s; rublo/-s; rublo/rubli; рубль/рубля/рублей
    CHF: Franken; franc/-s; franco/-s; franco/franchi; франк/-а/-ов
    ¥ JPY: Yen; yen/-s; yen/-es; yen; *иена/иены/иен
    CNY: Yuan; yuan/-s; yuan/-es; yuan; юань/юаня/юаней
    MXN: Peso/-s; peso/-s; peso/-s; peso/-s; песо
""")
SUBUNITS = _nouns("""
    € EUR: Cent; centime/-s; céntimo/-s; centesimo/centesimi; цент/-а/-ов
    $ US$ USD MXN: Cent; cent/-s; centavo/-s; centesimo/centesimi; цент/-а/-ов
    £ GBP: Penny/Pence; penny/pence; penique/-s; penny/pence; пенс/-а/-ов
    ₽ RUB руб: *Kopeke/-n; kopeck/-s; kopek/-s; copeco/copechi; *копейка/копейки/копеек
    CHF: Rappen; centime/-s; céntimo/-s; centesimo/centesimi; сантим/-а/-ов
""")
SCALES = _nouns("""
    k Tsd тыс: Tausend; mille; mil; mila; *тысяча/тысячи/тысяч
    M Mio mln млн: *Million/-en; million/-s; millón/millones; milione/milioni; миллион/-а/-ов
    Mrd Md Mds mld млрд: *Milliarde/-n; milliard/-s; mil millones; miliardo/miliardi;
        миллиард/-а/-ов
""")
UNITS = _nouns("""
    %: Prozent; pour cent; por ciento; per cento; процент/-а/-ов
    ‰: Promille; pour mille; por mil; per mille; промилле
    °: Grad; degré/-s; grado/-s; grado/gradi; градус/-а/-ов
    °C °С: Grad Celsius; degré Celsius/degrés Celsius; grado Celsius/grados Celsius;
        grado Celsius/gradi Celsius; градус Цельсия/градуса Цельсия/градусов Цельсия
    km км: Kilometer; kilomètre/-s; kilómetro/-s; chilometro/chilometri; километр/-а/-ов
    m м: Meter; mètre/-s; metro/-s; metro/metri; метр/-а/-ов
    cm см: Zentimeter; centimètre/-s; centímetro/-s; centimetro/centimetri; сантиметр/-а/-ов
    mm мм: Millimeter; millimètre/-s; milímetro/-s; millimetro/millimetri; миллиметр/-а/-ов
    m² м²: Quadratmeter; mètre carré/mètres carrés; metro cuadrado/metros cuadrados;
        metro quadrato/metri quadrati; квадратный метр/квадратных метра/квадратных метров
    km/h км/ч: Kilometer pro Stunde; kilomètre par heure/kilomètres par heure;
        kilómetro por hora/kilómetros por hora; chilometro orario/chilometri orari;
        километр в час/километра в час/километров в час
    kg кг: Kilogramm; kilogramme/-s; kilogramo/-s; chilogrammo/chilogrammi; килограмм/-а/-ов
    g г: Gramm; gramme/-s; gramo/-s; grammo/grammi; грамм/-а/-ов
    l L л: Liter; litre/-s; litro/-s; litro/litri; литр/-а/-ов
    ml мл: Milliliter; millilitre/-s; mililitro/-s; millilitro/millilitri; миллилитр/-а/-ов
    h Std ч: *Stunde/-n; *heure/-s; *hora/-s; *ora/ore; час/-а/-ов
    min Min мин: *Minute/-n; *minute/-s; minuto/-s; minuto/minuti; *минута/минуты/минут
    ★: Stern/-e; *étoile/-s; *estrella/-s; *stella/stelle; *звезда/звезды/звёзд
""")
