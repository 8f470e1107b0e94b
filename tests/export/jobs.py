from keras_caption.export.pipeline import Job


def job_of(model, quantize="none", model_files=None):
    return Job(model.pipeline(), model.generator.settings(), quantize, model_files or {})
