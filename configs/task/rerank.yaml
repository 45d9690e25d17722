# A cross-encoder that scores a document for a query.
task: rerank
