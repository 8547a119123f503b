//! Groups of some of the ranks.

use pyo3::prelude::*;

use super::Group;
use crate::arguments::{self, Given, Object, wrong};

#[pymethods]
impl Group {
    /// Forms a subgroup of the ranks that give the same `color`, in the order of their keys and then
    /// of their ranks here. Every rank calls it. One whose color is None gets None.
    ///
    /// A subgroup cannot change its membership, and fails once that of the whole group has changed.
    #[pyo3(signature = (color, key=None), text_signature = "($self, color, key=0)")]
    fn split(this: &Bound<'_, Self>, color: Given, key: Given) -> PyResult<Option<Self>> {
        let (py, group) = (this.py(), this.get());
        let color =
            group.accept(py, color.map(|it| arguments::natural("color", it)).transpose())?;
        let key = key.map_or(Ok(0), |it| it.extract().map_err(|_| wrong("key", it, "an integer")));
        let key = group.accept(py, key)?;
        let engine = group.with(py, |engine| engine.split(color.map(|it| it as u64), key))?;
        Ok(engine.map(|engine| Self::new(engine, Some(this.clone().unbind()))))
    }

    /// Forms a subgroup of these ranks, in this order, without waiting for them. Each of them calls
    /// it with the same list. Any other rank may too, and gets None.
    fn subgroup(this: &Bound<'_, Self>, ranks: Object) -> PyResult<Option<Self>> {
        let py = this.py();
        let ranks = arguments::naturals("ranks", ranks).map_err(|refusal| refusal.raise(py))?;
        let engine = this.get().with(py, |engine| engine.subgroup(&ranks))?;
        Ok(engine.map(|engine| Self::new(engine, Some(this.clone().unbind()))))
    }
}
