//! Groups of some of the ranks.

use crate::{Group, Result};

/// A subgroup is a `Group` with ranks of its own, and another thread may call it while this one is
/// in use. It cannot change its membership. Its calls fail once that of the whole group has changed,
/// or the whole group has been dropped.
///
/// ```
/// let mut group = ringfold::init()?;
/// let pair = group.rank() as u64 / 2;
/// if let Some(mut pair) = group.split(Some(pair), 0)? {
///     pair.barrier()?;
/// }
/// # Ok::<(), ringfold::Error>(())
/// ```
impl Group {
    /// Forms a subgroup of the ranks that give the same `color`, in the order of their keys and then
    /// of their ranks here. Every rank calls it. One that gives no color gets no subgroup.
    pub fn split(&mut self, color: Option<u64>, key: i64) -> Result<Option<Group>> {
        Ok(self.engine.split(color, key)?.map(Group::new))
    }

    /// Forms a subgroup of these ranks, in this order, without waiting for them. Each of them calls
    /// it with the same list, and equally often. Any other rank may too, and gets no subgroup.
    pub fn subgroup(&mut self, ranks: &[usize]) -> Result<Option<Group>> {
        Ok(self.engine.subgroup(ranks)?.map(Group::new))
    }
}
