"""The data of search, which embedders, rerankers and the mining of negatives share."""
