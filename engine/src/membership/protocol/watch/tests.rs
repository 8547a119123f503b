//! Many watches on a simulated network and clock.

use super::*;
use crate::membership::View;
use crate::membership::view::Member;
use crate::plan::Topology;

const LIVENESS: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Node {
    inbox: VecDeque<(usize, Message)>,
    raised: Vec<Fault>,
    stopped: bool,
}

struct Cluster {
    now: Instant,
    watches: Vec<Watch>,
    nodes: Vec<Node>,
}

fn id(rank: usize) -> MemberId {
    MemberId(rank as u64)
}

impl Cluster {
    /// Every member has finished call 0.
    fn new(size: usize) -> Self {
        let now = Instant::now();
        let members: Vec<_> =
            (0..size).map(|rank| Member { id: id(rank), ..Member::new().unwrap() }).collect();
        let watch = |rank| {
            let mut watch = Watch::new(id(rank), LIVENESS, Arc::new(Ledger::new()), now);
            watch.ledger.begin(0, &[0; 4]);
            watch.ledger.finish(0);
            let view = View::new(1, members.clone(), Topology::new(0..size), rank);
            view.neighbours().into_iter().for_each(|peer| watch.handle_link(id(peer), true, now));
            watch
        };
        Self {
            now,
            watches: (0..size).map(watch).collect(),
            nodes: (0..size).map(|_| Node::default()).collect(),
        }
    }

    fn enter(&mut self, ranks: impl IntoIterator<Item = usize>, call: u32) {
        ranks.into_iter().for_each(|rank| self.watches[rank].ledger.begin(1, &[call; 4]));
    }

    /// A message takes up to one step.
    fn run(&mut self, duration: Duration) {
        for _ in 0..duration.as_millis() / STEP.as_millis() {
            self.now += STEP;
            for (rank, watch) in self.watches.iter_mut().enumerate() {
                if self.nodes[rank].stopped {
                    continue;
                }
                if self.now >= watch.next_tick() {
                    watch.handle_tick(self.now);
                }
                while let Some((from, message)) = self.nodes[rank].inbox.pop_front() {
                    watch.handle_message(id(from), message, self.now);
                }
                while let Some(output) = watch.poll_output() {
                    match output {
                        Output::Send(to, message) => {
                            self.nodes[to.0 as usize].inbox.push_back((rank, message))
                        }
                        Output::Raise(fault) => self.nodes[rank].raised.push(fault),
                    }
                }
            }
        }
    }

    fn is_calm(&self) -> bool {
        self.nodes.iter().all(|node| node.raised.is_empty())
    }

    fn assert_all_but(&self, exempt: usize, expected: impl Fn(&Fault) -> bool) {
        for (rank, node) in self.nodes.iter().enumerate().filter(|&(rank, _)| rank != exempt) {
            assert!(
                node.raised.first().is_some_and(&expected),
                "rank {rank} raised {:?}",
                node.raised
            );
        }
    }
}

#[test]
fn a_slow_member_is_not_a_dead_one() {
    let mut cluster = Cluster::new(50);
    cluster.enter(1..50, 7);
    cluster.run(6 * LIVENESS);
    assert!(cluster.is_calm());
}

#[test]
fn a_stopped_member_is_named_by_all_after_the_liveness_time_and_accuses_nobody() {
    let mut cluster = Cluster::new(50);
    cluster.nodes[17].stopped = true;
    cluster.run(LIVENESS - STEP);
    assert!(cluster.is_calm());
    cluster.run(Duration::from_secs(1));
    cluster.nodes[17].stopped = false;
    cluster.run(Duration::from_secs(1));
    cluster.assert_all_but(usize::MAX, |fault| {
        fault.culprit == id(17) && fault.cause == Cause::Silent(LIVENESS)
    });
}

#[test]
fn a_job_that_is_suspended_as_a_whole_carries_on() {
    let mut cluster = Cluster::new(9);
    cluster.run(Duration::from_secs(1));
    cluster.now += 10 * LIVENESS;
    cluster.run(2 * LIVENESS);
    assert!(cluster.is_calm());
}

#[test]
fn a_differing_call_is_found_within_two_seconds_even_if_it_has_returned() {
    let mut cluster = Cluster::new(100);
    cluster.enter([3], 7);
    cluster.run(LIVENESS);
    cluster.enter([58], 8);
    cluster.watches[58].ledger.finish(1);
    cluster.run(Duration::from_secs(2));
    let cause = Cause::Mismatch { number: 1, call: [8; 4], witness: id(3), witness_call: [7; 4] };
    cluster.assert_all_but(usize::MAX, |fault| {
        *fault == Fault { from: 1, culprit: id(58), cause: cause.clone() }
    });
}

#[test]
fn a_timeout_names_the_absent_member_whether_or_not_it_can_answer() {
    for stopped in [false, true] {
        let mut cluster = Cluster::new(100);
        cluster.enter((0..100).filter(|&rank| rank != 58), 7);
        cluster.run(Duration::from_secs(2));
        cluster.nodes[58].stopped = stopped;
        let stuck = Fault { from: 1, culprit: id(4), cause: Cause::Stuck(STEP, id(3)) };
        cluster.watches[3].handle_overdue(1, STEP, cluster.now);
        cluster.watches[3].suspect(stuck, cluster.now);
        cluster.run(Duration::from_secs(2));
        let cause = Cause::Late(STEP, Standing { last: Some((0, [0; 4])), busy: false });
        cluster.assert_all_but(58, |fault| fault.culprit == id(58) && fault.cause == cause);
    }
}

#[test]
fn leaving_fails_only_later_calls_and_is_no_crash() {
    let mut cluster = Cluster::new(20);
    cluster.watches[5].leave(Cause::Left { finalized: true });
    cluster.run(Duration::from_secs(1));
    cluster.watches.iter_mut().for_each(|watch| watch.handle_closed(id(5)));
    cluster.run(2 * LIVENESS);
    cluster.assert_all_but(5, |fault| {
        *fault == Fault { from: 1, culprit: id(5), cause: Cause::Left { finalized: true } }
    });
    assert!(cluster.nodes.iter().all(|node| node.raised.len() <= 1));
}

#[test]
fn a_member_that_was_running_does_not_take_an_accusation_for_an_eviction() {
    let mut cluster = Cluster::new(3);
    cluster.run(Duration::from_secs(1));
    let accusation = Fault { from: 0, culprit: id(0), cause: Cause::Silent(LIVENESS) };
    cluster.watches[2].declare(accusation);
    cluster.run(Duration::from_secs(1));
    assert_eq!(cluster.nodes[0].raised[0].cause, Cause::Unheard(LIVENESS));
}
