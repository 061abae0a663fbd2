"""Words beside a number that show whether it is a quantity."""

from cosyvoice_vllm.text.normalize.units import UNIT

# Measure words before which 2 is 两.
COUNTED = (
    r"(?:[个個位只条條张張本件次天周岁歲人名台辆輛份种種家块塊元角毛斤克米吨升倍杯瓶碗把支双对套场"
    r"遍趟颗棵片篇首句段项笔款门间座架部箱包盒袋根粒页头匹封节步轮局枚秒点點万萬亿億千百磅瓦]"
    r"|年(?!级|級)|小时|小時|分钟|分鐘|分(?!之)|公[里斤顷]|[厘毫微纳]米|毫[升克秒]"
    r"|[平立]方|平米|[美欧港日]元"
    r"|英[镑里尺寸]|星期)"
)
QUANTITY = rf"(?:{COUNTED}|[多余度年月日%]|{UNIT})"
# Words and names that only begin as a measure word does.
_LOOKALIKE = (
    r"[对對](?:[吗嗎吧么不的]|应)|周[一二三四五六日末]|人工|本人|次日|分机|首先|包含|包括|部门|台湾|天津|点击"
    r"|\p{Han}{1,2}(?:经理|經理|先生|女士|小姐|老师|老師|师傅|医生|主任|律师)|[张張周]总"
)
NOT_A_QUANTITY = rf"(?![.,]?\d| ?(?!(?![个位名])(?:{_LOOKALIKE})){QUANTITY})"
# After these, even a measure word does not make a code a quantity.
NOT_AN_AMOUNT = r"(?![.,]?\d| ?(?:[元块万亿%]|多(?![谢少])))"
AMOUNT_CUE = (
    r"(?:人口|总[数计额量价]|[合共]计|共有?|金额|余额|价格?|售价|收入|销量|数量|结果|答案|指数|收[报于]|等于|[达约]|超过|=)"
    r"(?:是|为|有|到|了)?[：: ]{0,2}"
)
