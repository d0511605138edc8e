pub(crate) fn new(_: crate::Endpoint, _: crate::source::Settings) -> crate::Result<Box<dyn crate::source::Source>> {
    Err(crate::Error::stop("not written yet"))
}
