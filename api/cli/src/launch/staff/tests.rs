use ringfold_engine::Roll;

use super::{Amendment, Employer, LauncherId, Ledger, Name, Tally};

/// A group and its launchers, which do as the ledger says.
struct Job {
    ledger: Ledger,
    roll: Roll,
    /// Each one's id, slots and tally.
    launchers: Vec<(LauncherId, usize, Tally)>,
}

impl Job {
    /// Launchers 0, 1 and so on have these slots, and the founders are on those that are named.
    fn new(slots: &[usize], founders: &[LauncherId], restarts: usize) -> Self {
        let size = founders.len();
        let mut job = Self {
            ledger: Ledger::new(1, size, restarts),
            roll: Roll { wanted: size, size_min: 1, size_max: 8, ..Roll::default() },
            launchers: (0..).zip(slots).map(|(id, &slots)| (id, slots, Tally::default())).collect(),
        };
        founders.iter().zip(0..).for_each(|(&id, serial)| job.seat(Name(id, serial)));
        assert_eq!(job.revise(), None);
        job
    }

    fn seat(&mut self, name: Name) {
        self.roll.members.push(None);
        self.roll.workers.push(Some(name.to_string()));
    }

    fn lose(&mut self, rank: usize) {
        self.roll.members.remove(rank);
        self.roll.workers.remove(rank);
        self.revise();
    }

    fn revise(&mut self) -> Option<Amendment> {
        let employers = self.launchers.iter().map(|(id, slots, tally)| Employer {
            id: *id,
            slots: *slots,
            tally,
        });
        let amendment = self.ledger.revise(&self.roll, &employers.collect::<Vec<_>>());
        amendment.clone().into_iter().for_each(|(size, obstacle)| _ = self.want(size, obstacle));
        amendment
    }

    fn want(&mut self, size: usize, obstacle: Option<String>) -> Option<Amendment> {
        (self.roll.wanted, self.roll.obstacle) = (size, obstacle);
        self.roll.wanted_revision += 1;
        self.revise()
    }

    fn arrive(&mut self, id: LauncherId, unused: usize) -> Option<Amendment> {
        self.launchers.push((id, unused, Tally { unused, ..Tally::default() }));
        self.revise()
    }

    fn calls(&self) -> Vec<usize> {
        self.launchers.iter().map(|it| self.ledger.calls_on(it.0).count()).collect()
    }

    fn answer(&mut self, failure: Option<&str>) -> Option<Amendment> {
        for index in 0..self.launchers.len() {
            let id = self.launchers[index].0;
            for serial in self.ledger.calls_on(id).collect::<Vec<_>>() {
                self.launchers[index].2.answered.push((serial, failure.map(String::from)));
                if failure.is_none() {
                    self.seat(Name(id, serial));
                }
            }
        }
        self.revise()
    }
}

#[test]
fn growth_goes_to_the_emptiest_hosts_and_is_called_for_once() {
    let mut job = Job::new(&[4, 4, 1], &[0, 0], 0);
    job.want(7, None);
    job.want(7, None);
    assert_eq!(job.calls(), [1, 3, 1]);
    job.answer(None);
    assert_eq!((job.calls(), job.roll.members.len()), (vec![0; 3], 7));
}

#[test]
fn a_size_without_slots_starts_nobody_and_spends_no_restart() {
    let mut job = Job::new(&[2, 2], &[0, 1], 5);
    assert!(job.want(5, None).unwrap().1.unwrap().contains("slots for 4 workers, not 5"));
    assert_eq!(job.calls(), [0, 0]);
}

#[test]
fn calls_are_withdrawn_only_once_the_group_is_full() {
    let mut job = Job::new(&[8], &[0], 0);
    job.want(4, None);
    job.want(2, None);
    assert_eq!(job.calls(), [3]);
    job.want(1, None);
    assert_eq!(job.calls(), [0]);
}

#[test]
fn losses_are_replaced_while_restarts_last_and_then_on_request() {
    let mut job = Job::new(&[3], &[0, 0, 0], 2);
    job.lose(0);
    assert_eq!(job.answer(Some("it crashed")), None);
    assert_eq!(job.calls(), [1]);
    job.answer(None);
    job.lose(0);
    assert_eq!(job.calls(), [0]);
    job.want(3, None);
    assert_eq!(job.calls(), [1]);
}

#[test]
fn a_requested_newcomer_that_fails_is_an_obstacle_and_is_not_tried_again() {
    let mut job = Job::new(&[3], &[0], 9);
    job.want(2, None);
    assert_eq!(job.answer(Some("it crashed")), Some((2, Some("it crashed".into()))));
    assert_eq!(job.calls(), [0]);
}

#[test]
fn new_hosts_raise_the_size_up_to_the_maximum_and_then_stand_by() {
    let mut job = Job::new(&[4], &[0, 0, 0], 0);
    assert_eq!(job.arrive(1, 3), Some((6, None)));
    assert_eq!(job.arrive(2, 3), Some((8, None)));
    assert_eq!(job.calls(), [0, 3, 2]);
    job.answer(None);
    job.lose(0);
    assert_eq!(job.calls(), [0, 0, 1]);
}

#[test]
fn a_new_host_fills_the_places_of_a_lost_one_first() {
    let mut job = Job::new(&[2, 2], &[0, 0, 1, 1], 0);
    job.launchers.pop();
    (2..4).rev().for_each(|rank| job.lose(rank));
    assert_eq!((job.arrive(2, 2), job.calls()), (None, vec![0, 2]));
}

#[test]
fn the_workers_of_a_host_with_notice_move_without_a_restart() {
    let mut job = Job::new(&[2, 3], &[0, 0, 1], 0);
    job.launchers[0].2.leaving = true;
    assert_eq!((job.revise(), job.calls()), (None, vec![0, 2]));
}

#[test]
fn a_restart_is_not_spent_on_a_host_that_turns_out_to_be_dead() {
    let mut job = Job::new(&[2, 2], &[0, 1], 1);
    job.lose(1);
    assert_eq!(job.calls(), [0, 1]);
    job.launchers.pop();
    assert_eq!((job.revise(), job.calls()), (None, vec![1]));
}
