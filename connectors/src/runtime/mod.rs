mod report;
pub use report::Reporter;
pub struct CatchUp(tokio::sync::oneshot::Sender<Vec<crate::v1::Problem>>);
impl CatchUp {
    /// Whether the asker has given up.
    pub fn is_abandoned(&self) -> bool { self.0.is_closed() }
    pub(crate) fn answer(self, problems: Vec<crate::v1::Problem>) { _ = self.0.send(problems); }
}
pub(crate) fn unless<T>(reason: forebay_client::Reason, result: forebay_client::Result<T>) -> crate::Result<Option<T>> {
    match result { Err(error) if error.reason() == Some(reason) => Ok(None), result => Ok(Some(result?)) }
}
