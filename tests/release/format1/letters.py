def score(texts):
    return {
        "vowels": [sum(c in "aeiou" for c in text) / len(text) for text in texts],
        "capitals": [sum(c.isupper() for c in text) / len(text) for text in texts],
    }
