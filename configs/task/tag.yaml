# Entities or parts of speech, with a CRF.
task: tag
