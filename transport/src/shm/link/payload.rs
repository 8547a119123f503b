//! What is sent: bytes that lie somewhere already, or that are written straight into their slot.

/// A message on its way into shared memory.
pub(crate) trait Payload {
    fn bytes(&self) -> usize;

    fn write(&self, slot: &mut [u8]);

    /// If it is in one piece.
    fn as_slice(&self) -> Option<&[u8]> {
        None
    }
}

impl Payload for &[u8] {
    #[inline(always)]
    fn bytes(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn write(&self, slot: &mut [u8]) {
        slot.copy_from_slice(self);
    }

    #[inline(always)]
    fn as_slice(&self) -> Option<&[u8]> {
        Some(self)
    }
}

/// A length, and what writes so many bytes.
impl<F: Fn(&mut [u8])> Payload for (usize, F) {
    fn bytes(&self) -> usize {
        self.0
    }

    fn write(&self, slot: &mut [u8]) {
        self.1(slot);
    }
}
