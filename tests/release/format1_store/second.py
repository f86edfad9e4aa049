def score(texts):
    return {"vowels": [sum(c in "aeiouy" for c in text.lower()) / len(text) for text in texts]}
