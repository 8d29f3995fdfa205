"""Text normalization for speech, in the steps that hold for every language.

scanner      Replaces markup in a stream, with the same result however the stream is cut
markup       The scanner's table: HTML, SSML, entities, think blocks, code and the delimiters of LaTeX
latex        A formula as plain text with Unicode's signs
characters   Unicode normalization of a sentence
markdown     Removes Markdown's marks from a sentence
comparisons  Tells the signs < and > from angle brackets
rules        Tables of replacements
"""
