"""Attention for transformers' models, which are written for eager attention or for names they know.

masks      gives a model the mask that eager attention would get, and tilery the pattern in it.
attention  computes what eager attention would, or refuses.
layers     reads from a layer's code what it will ask of attention.
loading    refuses a model that cannot be served when it is loaded.
"""
