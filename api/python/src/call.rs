//! A call, with the Python objects whose memory it uses.

use pyo3::prelude::*;
use pyo3::types::PyList;
use ringfold_engine::reduce::{DType, Op};
use ringfold_engine::{Collective, Errand, Span};

use crate::arguments::{self, Given, Object, dtype_name};
use crate::array::{Access, Array};
use crate::cuda::Stream;
use crate::error::Refusal;
use crate::scalar::Scalar;

/// The errand's spans lie in `arrays` or in `reply`.
pub(crate) struct Call {
    pub(crate) errand: Errand,
    pub(crate) arrays: Vec<Array>,
    pub(crate) reply: Reply,
    /// The errand's. A call has one if it was given one, or if an array is on a GPU.
    pub(crate) stream: Option<Stream>,
}

// SAFETY: the errand's pointers lead into memory that the other fields keep.
#[allow(unsafe_code)]
unsafe impl Sync for Call {}

/// What a call returns.
#[derive(Default)]
pub(crate) enum Reply {
    #[default]
    Nothing,
    Object(Py<PyAny>),
    Scalar(Scalar),
    /// Nothing, for a call that reads this.
    Withheld(#[expect(dead_code, reason = "it is only held")] Box<Reply>),
}

impl Reply {
    #[inline]
    pub(crate) fn value(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self {
            Self::Nothing | Self::Withheld(_) => Ok(py.None()),
            Self::Object(object) => Ok(object.clone_ref(py)),
            Self::Scalar(scalar) => scalar.value(py),
        }
    }
}

impl Call {
    /// One with no buffers yet.
    #[inline]
    pub(crate) fn new(
        collective: Collective,
        timeout: Given,
        stream: Given,
    ) -> Result<Self, Refusal> {
        let mut errand = Errand::new(collective, DType::U8, Span::NONE, Span::NONE);
        errand.timeout = arguments::timeout(timeout)?;
        let stream = Stream::read(stream)?;
        errand.stream = stream.map(Stream::get);
        Ok(Self { errand, arrays: Vec::new(), reply: Reply::Nothing, stream })
    }

    #[inline]
    pub(crate) fn scale(mut self, scale: Given) -> Result<Self, Refusal> {
        self.errand.scale = arguments::scale(scale)?;
        Ok(self)
    }

    pub(crate) fn parts(mut self, input: Given, output: Given) -> Result<Self, Refusal> {
        self.errand.input_parts = arguments::parts("input_parts", input)?;
        self.errand.output_parts = arguments::parts("output_parts", output)?;
        Ok(self)
    }

    #[inline]
    pub(crate) fn input(mut self, data: Object) -> Result<Self, Refusal> {
        self.errand.input =
            self.add("data", Array::new("data", data, Access::Read, self.stream)?)?;
        Ok(self)
    }

    #[inline]
    pub(crate) fn output(mut self, name: &str, out: Given) -> Result<Self, Refusal> {
        let out = out.ok_or_else(|| format!("{name} is missing: give an array for the result"))?;
        self.errand.output = self.add(name, Array::new(name, out, Access::Write, self.stream)?)?;
        self.reply = Reply::Object(out.clone().unbind());
        Ok(self)
    }

    /// An array that is both input and output, or a number.
    #[inline]
    pub(crate) fn in_place(mut self, data: Object, access: Access) -> Result<Self, Refusal> {
        let needs_float = self.errand.scale != 1.0 || self.op() == Some(Op::Avg);
        (self.errand.input, self.reply) = match Scalar::of(data, needs_float)? {
            Some(scalar) => {
                self.errand.dtype = scalar.dtype;
                (scalar.span(), Reply::Scalar(scalar))
            }
            None => {
                let span = self.add("data", Array::new("data", data, access, self.stream)?)?;
                (span, Reply::Object(data.clone().unbind()))
            }
        };
        self.errand.output = self.errand.input;
        Ok(self)
    }

    /// In place, unless there is an `out`.
    #[inline]
    pub(crate) fn data(self, data: Object, out: Given) -> Result<Self, Refusal> {
        match out {
            None => self.in_place(data, Access::Update),
            out => self.input(data)?.output("out", out),
        }
    }

    pub(crate) fn without_reply(self) -> Self {
        Self { reply: Reply::Withheld(Box::new(self.reply)), ..self }
    }

    pub(crate) fn list(mut self, arrays: Object) -> Result<Self, Refusal> {
        let list = arrays.py().get_type::<PyList>().call1((arrays,));
        let list = list.map_err(|cause| Refusal::because("arrays is not a list", cause))?;
        let arrays = Array::list("arrays", &list, Access::Update, self.stream)?;
        for (index, array) in arrays.into_iter().enumerate() {
            let span = self.add(format_args!("arrays[{index}]"), array)?;
            self.errand.list.push(span);
        }
        if self.arrays.is_empty() {
            // No array says otherwise, so it is a type that the reduction is defined for.
            let is_bitwise = matches!(self.op(), Some(Op::And | Op::Or | Op::Xor));
            self.errand.dtype = if is_bitwise { DType::U8 } else { DType::F32 };
        }
        self.reply = Reply::Object(list.unbind());
        Ok(self)
    }

    #[inline]
    fn op(&self) -> Option<Op> {
        use Collective::*;
        match self.errand.collective {
            Allreduce(op) | AllreduceList(op) | Reduce(op, _) | ReduceScatter(op) => Some(op),
            _ => None,
        }
    }

    #[inline]
    fn add(&mut self, name: impl std::fmt::Display, array: Array) -> Result<Span, Refusal> {
        if !self.arrays.is_empty() && array.dtype != self.errand.dtype {
            let [this, first] = [array.dtype, self.errand.dtype].map(dtype_name);
            return Err(format!("{name} holds {this}, but the first array holds {first}").into());
        }
        if array.gpu.is_some() {
            // Even if it is empty, since the call must go the way that the other ranks' do.
            self.errand.stream = Some(self.stream.get_or_insert_default().get());
        }
        let span = array.span;
        self.errand.dtype = array.dtype;
        self.arrays.push(array);
        Ok(span)
    }
}
