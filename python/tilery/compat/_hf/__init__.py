"""What `compat.transformers` is made of.

Attention, for models that are written for eager attention or for names they know:
masks          gives a model the mask that eager attention would get, and tilery the pattern in it.
sentences      gives each sentence of a batch the bits that it has alone.
attention      computes what eager attention would, or refuses.
layers         reads from a layer's code what it will ask of attention.
loading        refuses a model that cannot be served when it is loaded.

Quantised models:
quantizer        teaches `from_pretrained` and `save_pretrained` about quantised layers.
stored_layers    reads and writes those layers' arrays.
placement        finds the place of each stored layer in a model.
narrowing        stores in 16 bits what stays in float.
checkpoint       writes a folder whole, and reads it strictly.

Other quantisers' checkpoints:
imports          has `from_pretrained` hand them to our quantiser.
schemes          reads their settings, and refuses what tilery cannot run.
imported_layers  finds their layers and experts.
imported_arrays  rearranges one layer's tensors.
"""

from tilery._torch.versions import require_recent

require_recent("transformers")
