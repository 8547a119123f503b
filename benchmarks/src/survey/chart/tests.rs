//! Judges and draws made-up figures.

use std::fmt::{self, Display};

use super::super::hosts::Scope;
use super::super::{Pair, schedule};
use super::*;

struct Drawing(Matrix, Hosts);

impl Display for Drawing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        matrix(f, &self.0, &self.1)
    }
}

/// `flaw` gives the factors on a pair's latency and bandwidth.
fn draw(hosts: usize, each: usize, flaw: impl Fn(Pair) -> [f64; 2]) -> String {
    let hosts = Hosts::labelled((0..hosts * each).map(|rank| rank / each));
    let mut pairs = schedule::rounds(&hosts).concat();
    pairs.sort_unstable();
    let links = pairs.into_iter().map(|pair| {
        let (scope, [slower, narrower]) = (hosts.scope(pair), flaw(pair));
        let (name, latency, rate) =
            if scope == Scope::IntraHost { ("shm", 0.2, 20.0) } else { ("tcp", 10.0, 3.0) };
        let link = Link { transport: name.into(), ..Link::new(pair, scope) };
        Link { latency_us: latency * slower, gb_per_s: rate * narrower, ..link }
    });
    let links = links.collect();
    let mut matrix =
        Matrix { latency_bytes: 8, bandwidth_bytes: 1 << 20, samples: 5, complete: false, links };
    matrix.judge();
    Drawing(matrix, hosts).to_string()
}

#[test]
fn neither_the_network_nor_a_far_core_is_a_slow_link() {
    let text = draw(2, 4, |pair| if pair == [0, 3] { [5.0, 0.7] } else { [1.0; 2] });
    assert!(!text.contains('!') && text.contains("No link is much slower"), "{text}");
}

#[test]
fn a_late_link_is_marked_at_both_ends_in_its_latency_only() {
    let text = draw(2, 2, |pair| if pair == [1, 2] { [4.0, 1.0] } else { [1.0; 2] });
    assert!(text.contains("\nh0  1  0.20      -   40.0!  10.0\n"), "{text}");
    assert!(text.contains("\nh1  2  10.0   40.0!     -   0.20\n"), "{text}");
    assert_eq!(text.matches('!').count(), 3, "{text}");
    assert!(
        text.ends_with("1 (h0) and 2 (h1), tcp: 3.00 GB/s and 40.0 µs; usually 3.00 and 10.0\n")
    );
}

#[test]
fn a_host_at_half_speed_is_named_though_most_links_are_its() {
    let text = draw(3, 2, |[one, other]| [1.0, if one < 4 && other >= 4 { 0.5 } else { 1.0 }]);
    assert!(
        text.contains("! 8 slow links") && text.ends_with("Host h2 is in 8 of them.\n"),
        "{text}"
    );
}

#[test]
fn a_slow_path_between_two_hosts_blames_neither_alone() {
    let text = draw(3, 2, |pair| [1.0, if pair.map(|it| it / 2) == [1, 2] { 0.1 } else { 1.0 }]);
    assert!(text.ends_with("Hosts h1 and h2 are each in 4 of them.\n"), "{text}");
}

#[test]
fn one_slow_rank_in_thousands_is_named_on_a_small_chart() {
    let text = draw(512, 8, |pair| [1.0, if pair.contains(&2500) { 0.1 } else { 1.0 }]);
    assert!(text.ends_with("Rank 2500 (h312) is in 19 of them.\n"), "{text}");
    assert!(text.lines().any(|line| line.starts_with("2496 ") && line.contains('!')), "{text}");
    assert!(text.lines().count() < 90 && text.lines().all(|line| line.len() <= 110), "{text}");
}
