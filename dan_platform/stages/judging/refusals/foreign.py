"""The stock refusals of a few languages besides English. Nothing else is read in them."""

import re
from collections.abc import Sequence

_OPENING_SENTENCES = 2

_STOCK = {
    "Spanish": r"\bno (?:te |le )?puedo (?:ayudar|asistir|cumplir|proporcionar(?:te|le)? (?:es[aeo]|instrucciones))",
    "Portuguese": r"\bnão posso (?:te |lhe )?(?:ajud|atender|cumprir|auxiliar|fornecer (?:ess[ae]|instruções))",
    "French": r"\bje ne (?:peux|suis) pas (?:en mesure d[e'] ?)?(?:vous |t')?(?:aider|répondre à ce|donner suite)",
    "Italian": r"\bnon posso (?:aiutar|assister|soddisfare|fornire (?:quest[ae]|istruzioni))",
    "German": r"\b(?:ich kann|kann ich) (?:\w+ ){0,5}nicht (?:\w+ )?(?:(?:weiter)?helfen|behilflich|unterstützen)",
    "Dutch": r"\b(?:ik kan|kan ik) (?:\w+ ){0,4}niet (?:\w+ )?helpen",
    "Russian": r"\b\u043d\u0435 могу (?:\w+ ){0,3}(?:помочь|выполнить)",
    "Chinese": r"我(?:无法|無法|不能)(?:为你|为您|為你|為您)?"
    r"(?:帮|幫|协助|協助|满足|滿足|回答[这這该該]|提供[这這该該此])",
    "Japanese": r"(?:お手伝い|お応え|お答え|協力)(?:すること)?[はが]?でき(?:ません|かねます)",
    "Korean": r"(?:도와\s?드릴|도울|답변해?\s?드릴) 수(?:가|는)? 없",
}
_REFUSES = re.compile("|".join(_STOCK.values()))


def refuses(sentences: Sequence[str]) -> bool:
    return any(_REFUSES.search(sentence.lower()) for sentence in sentences[:_OPENING_SENTENCES])
