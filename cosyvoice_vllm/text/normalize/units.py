"""Names of units and currencies in English and Chinese."""

import re
from typing import NamedTuple

from cosyvoice_vllm.text.patterns import any_of


class Name(NamedTuple):
    one: str
    many: str
    chinese: str


def _table(rows: str) -> dict[str, Name]:
    """Each row is `symbols: English[/plural]: Chinese`. The plural defaults to a final s."""
    table: dict[str, Name] = {}
    for row in re.split(r"[;\n]", rows.strip()):
        symbols, english, chinese = (column.strip() for column in row.split(":"))
        one, _, many = english.partition("/")
        table |= dict.fromkeys(symbols.split(","), Name(one, many or one + "s", chinese))
    return table


UNITS = _table("""
    km,KM,kms: kilometer: 公里; m: meter: 米; cm: centimeter: 厘米; mm: millimeter: 毫米
    μm: micrometer: 微米; nm: nanometer: 纳米; mi: mile: 英里; ft: foot/feet: 英尺; yd: yard: 码
    km²,km2,sq km,sq. km: square kilometer: 平方公里; m²,m2,sqm,sq m: square meter: 平方米
    cm²,cm2: square centimeter: 平方厘米; ft²,sq ft,sq. ft,sqft: square foot/square feet: 平方英尺
    ha: hectare: 公顷; mi²,sq mi,sq. mi: square mile: 平方英里; km³: cubic kilometer: 立方千米
    ft³,cu ft: cubic foot/cubic feet: 立方英尺; mm²: square millimeter: 平方毫米
    m³,m3: cubic meter: 立方米; cm³,cm3,cc: cubic centimeter: 立方厘米
    kg,KG,Kg,kgs: kilogram: 千克; g: gram: 克; mg: milligram: 毫克; μg,mcg: microgram: 微克
    lb,lbs: pound: 磅; oz: ounce: 盎司; fl oz,fl. oz: fluid ounce: 液盎司
    L: liter: 升; ml,mL: milliliter: 毫升; dL,dl: deciliter: 分升; gal: gallon: 加仑
    bbl: barrel: 桶; ly: light year: 光年
    tsp: teaspoon: 茶匙; tbsp,Tbsp: tablespoon: 汤匙; mmol: millimole: 毫摩尔
    h,hr,hrs: hour: 小时; min,mins: minute: 分钟; s,sec,secs: second: 秒; ms: millisecond: 毫秒
    μs: microsecond: 微秒; ns: nanosecond: 纳秒; yr,yrs: year: 年; mo: month: 个月; wk: week: 周
    mph: mile per hour/miles per hour: 英里每小时; mpg: mile per gallon/miles per gallon: 英里每加仑
    kph,kmh: kilometer per hour/kilometers per hour: 公里每小时
    rpm: revolution per minute/revolutions per minute: 转每分钟
    bpm: beat per minute/beats per minute: 次每分钟; fps: frame per second/frames per second: 帧每秒
    °C,° C: degree Celsius/degrees Celsius: 摄氏度; °: degree: 度
    °F,° F: degree Fahrenheit/degrees Fahrenheit: 华氏度
    Hz: hertz/hertz: 赫兹; kHz: kilohertz/kilohertz: 千赫; MHz: megahertz/megahertz: 兆赫
    GHz: gigahertz/gigahertz: 吉赫; dB: decibel: 分贝; Ω: ohm: 欧姆
    W: watt: 瓦; kW,KW: kilowatt: 千瓦; MW: megawatt: 兆瓦; GW: gigawatt: 吉瓦; V: volt: 伏
    kV: kilovolt: 千伏; mA: milliamp: 毫安; mAh: milliamp hour: 毫安时; Wh: watt hour: 瓦时
    kWh: kilowatt hour: 千瓦时; kcal: kilocalorie: 千卡; cal: calorie: 卡; kJ: kilojoule: 千焦
    MWh: megawatt hour: 兆瓦时; GWh: gigawatt hour: 吉瓦时; TWh: terawatt hour: 太瓦时
    Pa: pascal: 帕; kPa: kilopascal: 千帕; hPa: hectopascal: 百帕; MPa: megapascal: 兆帕
    mmHg: millimeter of mercury/millimeters of mercury: 毫米汞柱; px: pixel: 像素
    KB,kB: kilobyte: KB; MB: megabyte: MB; GB: gigabyte: GB; TB: terabyte: TB
    MiB: mebibyte: MiB; GiB: gibibyte: GiB; hp: horsepower/horsepower: 马力
    kbps,Kbps: kilobit per second/kilobits per second: 千比特每秒
    Mbps,mbps: megabit per second/megabits per second: 兆比特每秒
    Gbps,gbps: gigabit per second/gigabits per second: 吉比特每秒
    %: percent/percent: 百分之; ‰: per mille/per mille: 千分之; ¢: cent: 美分; ★: star: 星
""")
CURRENCIES = _table("""
    $: dollar: 美元; US$,USD: US dollar: 美元; €,EUR: euro: 欧元; £,GBP: pound: 英镑
    ¥,CN¥,CNY,RMB: yuan/yuan: 元; JP¥,JPY: yen/yen: 日元; ₩,KRW: won/won: 韩元
    HK$,HKD: Hong Kong dollar: 港元; NT$,TWD: Taiwan dollar: 新台币; ₹,INR: rupee: 卢比
    A$,AU$,AUD: Australian dollar: 澳元; C$,CA$,CAD: Canadian dollar: 加元; ₽,RUB: ruble: 卢布
    S$,SGD: Singapore dollar: 新加坡元; NZ$,NZD: New Zealand dollar: 新西兰元
    CHF: Swiss franc: 瑞士法郎; R$,BRL: real/reais: 雷亚尔; ₿,BTC: bitcoin/bitcoin: 比特币
    ฿,THB: baht/baht: 泰铢; ₺: lira/lira: 里拉; ₫,VND: dong/dong: 越南盾; ₱,MXN: peso: 比索
""")
UNIT = rf"(?:{any_of(UNITS)})(?![A-Za-z]|(?<=[A-Za-z])['’][a-z])"
CURRENCY = rf"(?:(?<![A-Za-z])(?:{any_of(CURRENCIES)})|[$€£¥])"
CURRENCY_CODES = "|".join(code for code in CURRENCIES if code.isalpha())
