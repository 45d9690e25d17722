# Chinese word segmentation, with a CRF.
task: segment
