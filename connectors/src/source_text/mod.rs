//! Reads the text in which sources give values and types, for whatever writes them in another form.

pub(crate) mod literals;
pub(crate) mod temporal;
pub(crate) mod type_names;
