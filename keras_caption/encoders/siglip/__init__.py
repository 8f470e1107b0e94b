"""SigLIP (Zhai et al. 2023): one implementation of both towers, for Keras and for TFLite."""
