//! Which events a value follows from.

/// The making or the sending of a value.
pub(super) type Event = u32;

/// That of every input.
pub(super) const START: Event = 0;

pub(super) struct Lineage {
    causes: Vec<[Event; 2]>,
    /// The last search that reached each event.
    marks: Vec<u32>,
    /// Where each search began.
    searches: Vec<Event>,
}

impl Lineage {
    pub(super) fn new() -> Self {
        Self { causes: vec![[START; 2]], marks: vec![0], searches: vec![START] }
    }

    pub(super) fn after(&mut self, one: Event, other: Event) -> Event {
        self.causes.push([one, other]);
        self.marks.push(0);
        (self.causes.len() - 1) as Event
    }

    /// One search usually serves every rank that receives the effect.
    pub(super) fn precedes(&mut self, cause: Event, effect: Event) -> bool {
        let is_known = |this: &Self| this.searches[this.marks[cause as usize] as usize] == effect;
        if !is_known(self) {
            let (search, mut pending) = (self.searches.len() as u32, vec![effect]);
            self.searches.push(effect);
            while let Some(event) = pending.pop() {
                if std::mem::replace(&mut self.marks[event as usize], search) != search {
                    pending.extend(self.causes[event as usize]);
                }
            }
        }
        is_known(self)
    }
}
