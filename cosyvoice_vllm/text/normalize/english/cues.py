"""Words beside a number that show what it is."""

# Words that end as plurals do, but that no number counts.
_NOT_COUNTED = (
    "is|was|has|as|his|its|this|us|thus|plus|minus|vs|marks|seems|looks|brings|ships|expires"
    "|arrives|equals|across|towards|upwards|onwards|perhaps|always|unless|whereas|less"
)
PLURAL = (
    rf" (?!(?:{_NOT_COUNTED})\b)"
    r"(?:[a-z]+s|people|men|women|children|feet|staff|sheep|cattle|fish|aircraft|personnel)\b"
)
# What follows when a number describes no noun: a mark, or a word that is no noun.
NO_NOUN = (
    r"(?:(?! ?[\w$€£])| (?:[Ia]|an|the|and|or|but|to|in|on|at|by|for|from|with|as|when|while|that"
    r"|which|if|so|because|before|after|until|he|she|it|we|you|they|there|is|are|was|were|has|had"
    r"|will|would|[a-z]+ed)\b)"
)
ABOUT = r"(?: (?:about|around|roughly|nearly|almost|over|under|only|just|exactly|now|some))?"
# Words after which a number is an amount.
COUNT_CUE = (
    r"(?i:\b(?:total|score|answer|count|sum|result|price|paid|pay|cost|population|balance|revenue"
    r"|sales|profit|budget|salary|amount|product|average|audience|worth|raised|sold|earned|spent"
    r"|owe|debt|distance|value|stand|stood)(?:s|e?d)?"
    rf"(?: is| was| of| are| were| comes to| came to| hit| reached| at|:)?{ABOUT} )"
)
