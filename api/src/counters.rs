//! What a rank has sent, and whom it has waited for.

use crate::{Counters, Group};

impl Group {
    /// This rank's counters as they stand, with its peers under their ranks in this group. No other
    /// rank takes part.
    ///
    /// ```
    /// let group = ringfold::init()?;
    /// let counters = group.counters();
    /// let slowest = (0..group.size()).max_by_key(|&peer| counters.waited(peer));
    /// println!("{} bytes over TCP", counters.bytes_sent(ringfold::Transport::Tcp));
    /// # Ok::<(), ringfold::Error>(())
    /// ```
    pub fn counters(&self) -> Counters {
        self.engine.gauge().read()
    }
}
