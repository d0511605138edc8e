pub(crate) fn new(_: crate::Endpoint, _: crate::sink::Identity) -> crate::Result<Box<dyn crate::sink::Sink>> {
    Err(crate::Error::stop("not written yet"))
}
