//! What the workers do in a step. It follows from a seed that all of them share.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use ringfold::{Call, GradientSet, Group, Op, Result, bf16, f16};
use ringfold_tests::oracle;

use crate::gradients;
use crate::memory::{Memory, OVERHEAD_BYTES};
use crate::protocol::Tally;
use crate::trial::{self, Kind, Shape};

const SMALL_BYTES_MAX: usize = 4 << 10;
const RUN_CALLS_MAX: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Drill {
    /// One blocking allreduce or broadcast.
    Basic,
    /// A few calls of any kind and size, some of them in the background.
    Assorted,
    /// Up to thousands of small blocking calls with nothing between them, and some large ones.
    Run,
    /// A few large calls in a row, with allocated buffers on all ranks.
    Allocated,
    /// One of those drills, in each of a few subgroups.
    Subgroups,
    /// Steps of a set that lasts for the worker's life, or of a new one.
    Gradients,
    /// A call whose request is dropped, with the only buffer that it has.
    Abandon,
    Fetch,
}

/// Which drills the workers choose from.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(crate) drills: &'static [Drill],
    /// The largest buffer.
    pub(crate) bytes_max: usize,
}

impl Load {
    /// Several chunks, so that a fault can find a call half done.
    pub(crate) const LIGHT: Self = Self { drills: &[Drill::Basic], bytes_max: 1_600_000 };

    pub(crate) fn full(bytes_max: usize) -> Self {
        use Drill::*;
        let drills = &[
            Run, Run, Run, Allocated, Allocated, Assorted, Assorted, Assorted, Subgroups,
            Subgroups, Gradients, Gradients, Abandon, Fetch,
        ];
        Self { drills, bytes_max: bytes_max.max(1 << 20) }
    }

    /// Room for an input and an output of the largest size.
    fn memory_bytes(self) -> usize {
        2 * (self.bytes_max + OVERHEAD_BYTES)
    }
}

pub(crate) struct Drills {
    load: Load,
    pub(crate) memory: Memory,
    set: Option<GradientSet>,
    /// Makes the choices that all ranks share.
    common: Rng,
    /// Makes those that a rank may make for itself.
    own: Rng,
    pub(crate) tally: Tally,
}

impl Drills {
    pub(crate) fn new(group: &mut Group, load: Load) -> Result<Self> {
        let set = load.drills.contains(&Drill::Gradients).then(|| gradients::lasting(group));
        let (set, memory) = (set.transpose()?, Memory::new(group, load.memory_bytes())?);
        Ok(Self { load, memory, set, common: Rng::new(), own: Rng::new(), tally: Tally::new() })
    }

    /// Gives back the memory that the drills have touched or attached.
    pub(crate) fn rest(&mut self, group: &mut Group) -> Result<()> {
        self.memory.check_retired();
        *self = Self { tally: std::mem::take(&mut self.tally), ..Self::new(group, self.load)? };
        Ok(())
    }

    pub(crate) fn run(&mut self, group: &mut Group, seed: u64) -> Result<()> {
        self.common.seed(seed);
        self.own.seed(oracle::bits(group.rank(), 0, seed as usize));
        let drill = *self.common.choice(self.load.drills).unwrap();
        self.perform(drill, group)
    }

    fn perform(&mut self, drill: Drill, group: &mut Group) -> Result<()> {
        match drill {
            Drill::Subgroups => self.subgroups(group)?,
            Drill::Gradients => match self.common.bool() {
                true => {
                    gradients::step_lasting(self.set.as_ref().unwrap(), group, &mut self.common)?
                }
                false => gradients::step_new(group, self.load.bytes_max, &mut self.common)?,
            },
            Drill::Abandon => {
                let buffer = group.alloc::<f32>(self.any_bytes() / 4)?;
                drop(group.start(Call::allreduce(buffer, Op::Sum))?);
            }
            Drill::Fetch => self.fetch(group)?,
            _ => {
                let shapes = self.shapes(drill, group);
                self.trials(&shapes, group)?;
            }
        }
        self.count(format!("drill {drill:?}"));
        Ok(())
    }

    /// As many as fit in the memory.
    fn shapes(&mut self, drill: Drill, group: &Group) -> Vec<Shape> {
        let (calls, kinds) = match drill {
            Drill::Basic => (1, &Kind::ALL[..3]),
            Drill::Assorted => (self.common.usize(1..=12), Kind::ALL),
            Drill::Allocated => (self.common.usize(1..=6), Kind::COMMON),
            _ => (up_to(RUN_CALLS_MAX, &mut self.common), Kind::COMMON),
        };
        // Half of the runs repeat one call, and half have a large one now and then.
        let (repeats, is_mixed) = (drill == Drill::Run && self.common.bool(), self.common.bool());
        let (mut last, mut room) = (None, self.load.memory_bytes());
        let mut shapes = Vec::new();
        for _ in 0..calls {
            let kind = *self.common.choice(kinds).unwrap();
            let parts = |kind: Kind| if kind.has_parts() { group.size() } else { 1 };
            let is_large = is_mixed && self.common.usize(..calls) < 3;
            let (kind, bytes) = match drill {
                Drill::Basic | Drill::Allocated => (kind, self.large_bytes(drill) / parts(kind)),
                Drill::Run if !is_large => {
                    let fresh = (kind, up_to(SMALL_BYTES_MAX, &mut self.common));
                    if repeats { *last.get_or_insert(fresh) } else { fresh }
                }
                Drill::Run => (kind, self.large_bytes(drill) / 4 / parts(kind)),
                _ => (kind, self.any_bytes() / parts(kind)),
            };
            let needed = 2 * (bytes * parts(kind) + OVERHEAD_BYTES);
            let Some(left) = room.checked_sub(needed) else { continue };
            room = left;
            let is_allocated = match self.common.u8(..4) {
                _ if drill == Drill::Allocated => [true; 2],
                0 => [false; 2],
                1 => [self.own.bool(), self.own.bool()],
                _ => [true; 2],
            };
            let is_uneven = drill != Drill::Run && kind.has_parts() && self.common.bool();
            let is_started = drill == Drill::Assorted && self.own.bool();
            let seed = self.common.u64(..);
            shapes.push(Shape { kind, bytes, is_uneven, seed, is_allocated, is_started });
        }
        shapes
    }

    fn any_bytes(&mut self) -> usize {
        up_to(self.load.bytes_max, &mut self.common)
    }

    fn large_bytes(&mut self, drill: Drill) -> usize {
        let halvings: &[_] =
            if drill == Drill::Basic { &[14, 8, 3, 0, 0] } else { &[0, 1, 2, 3, 4, 5, 6] };
        let limit = self.load.bytes_max >> self.common.choice(halvings).unwrap();
        if self.common.u8(..4) == 0 { limit } else { self.common.usize(limit / 2..=limit) }
    }

    fn trials(&mut self, shapes: &[Shape], group: &mut Group) -> Result<()> {
        use trial::prepare;
        let types = [
            prepare::<f32>,
            prepare::<f32>,
            prepare::<f64>,
            prepare::<f16>,
            prepare::<bf16>,
            prepare::<i8>,
            prepare::<i16>,
            prepare::<i32>,
            prepare::<i64>,
            prepare::<u8>,
            prepare::<u16>,
            prepare::<u32>,
            prepare::<u64>,
            prepare::<bool>,
        ];
        let mut supply = self.memory.supply();
        let mut prepared = |&shape| self.common.choice(types).unwrap()(shape, group, &mut supply);
        let mut trials: Vec<_> = shapes.iter().map(&mut prepared).collect();

        let mut waits = Vec::new();
        // SAFETY: each is waited for below, also after a failure.
        let made = trials.iter_mut().try_for_each(|trial| unsafe { trial.make(group, &mut waits) });
        self.own.shuffle(&mut waits);
        waits.into_iter().map(|wait| wait()).fold(made, Result::and)?;

        for (index, (mut trial, shape)) in trials.into_iter().zip(shapes).enumerate() {
            let is_right = catch_unwind(AssertUnwindSafe(|| trial.check())).is_ok();
            assert!(is_right, "call {index} of {} in {group:?} was {shape:?}", shapes.len());
        }
        for shape in shapes {
            self.count(format!("call {:?}", shape.kind));
            self.count(match shape {
                Shape { bytes: ..=SMALL_BYTES_MAX, .. } => "size small",
                Shape { is_allocated: [true, true], .. } => "size large, allocated",
                _ => "size large, private",
            });
            shape.is_started.then(|| self.count("call (started)"));
        }
        Ok(())
    }

    fn subgroups(&mut self, group: &mut Group) -> Result<()> {
        // A rank with the color 0 is in none.
        let colors: Vec<_> = (0..group.size()).map(|_| self.common.u64(..5).div_ceil(2)).collect();
        let mut order: Vec<_> = (0..group.size()).collect();
        self.common.shuffle(&mut order);
        let color = colors[group.rank()];
        order.retain(|&rank| colors[rank] == color);
        let place = order.iter().position(|&rank| rank == group.rank()).unwrap();
        let subgroup = match self.common.bool() {
            true => group.split((color > 0).then_some(color), place as i64)?,
            false if color > 0 => group.subgroup(&order)?,
            false => None,
        };
        assert_eq!(subgroup.is_some(), color > 0);
        let Some(mut subgroup) = subgroup else { return Ok(()) };
        assert_eq!((subgroup.rank(), subgroup.size()), (place, order.len()));
        self.common.seed(self.common.get_seed() ^ color);
        let drills = [Drill::Assorted, Drill::Run, Drill::Allocated, Drill::Subgroups];
        let drill = self.common.choice(drills).unwrap();
        self.perform(drill, &mut subgroup)
    }

    fn fetch(&mut self, group: &mut Group) -> Result<()> {
        let (base, peer) = (self.common.usize(..usize::MAX / 2), self.own.usize(..group.size()));
        let mut values = vec![0u32; self.any_bytes() / 4];
        oracle::fill(&mut values, base + group.rank(), Op::Sum);
        group.publish("values", &values)?;
        let fetched = group.barrier().and_then(|()| group.fetch(peer, "values", &mut values));
        let fetched = fetched.and_then(|version| group.barrier().map(|()| version));
        group.unpublish("values");
        assert!(fetched?.is_some(), "rank {peer} has published nothing");
        oracle::assert_reduced(&values, base + peer..base + peer + 1, Op::Sum);
        Ok(())
    }

    fn count(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }
}

/// Each order of magnitude is about as likely, and so are the neighbours of a power of two.
pub(crate) fn up_to(max: usize, random: &mut Rng) -> usize {
    let power = 2 << random.u32(..=max.ilog2());
    match random.bool() {
        true => random.usize(power / 2..=power),
        false => (power + 8 * random.usize(..3)).saturating_sub(8),
    }
    .min(max)
}
