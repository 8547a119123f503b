//! Element-wise reductions that give the same bits on every CPU.
//!
//! There is one loop, in `kernel`. It is generic over an operation (`combine`), the way each buffer
//! stores its values (`format`) and an instruction set (`isa`), and `table` lists its instances.
//! A [`Reducer`] runs one of them directly for two sources, and through `tree` for more.
//! [`Narrow`] uses the same loop to send f32 in 16 bits.

mod combine;
mod environment;
mod format;
mod isa;
mod kernel;
mod narrow;
mod reducer;
mod table;
#[cfg(test)]
mod tests;
mod tree;
mod types;

pub use narrow::Narrow;
pub use reducer::{Operand, Reducer, Unsupported};
pub use types::{DType, Form, Op};
