//! Data that may live on the host, on devices, or on several at once.
//!
//! A buffer is written only by the steps that produce it, so none of its copies goes stale.

use std::any::Any;
use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::rc::Rc;

use smallvec::SmallVec;

use super::{Array, Block, DType, Dims, Shape};
use crate::error::Result;

/// A device's position in the runtime's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceId(pub u16);

impl DeviceId {
    pub const HOST: DeviceId = DeviceId(0);
}

/// A copy of a buffer that a device's evaluator holds.
pub trait DeviceMemory: Any {
    fn device(&self) -> DeviceId;

    /// The host memory that it lies in, on a device that shares that. Only a download makes it fit to read.
    fn host_block(&self) -> Option<&Rc<Block>>;

    /// Waits for the data, and gives it in host memory.
    fn download(&self) -> Result<Rc<Block>>;
}

pub struct Buffer {
    dtype: DType,
    len: usize,
    home: DeviceId,
    /// Dropped before the copies, so that one that lies in the same block finds itself its last holder.
    host: OnceCell<Rc<Block>>,
    copies: RefCell<SmallVec<[DeviceCopy; 1]>>,
    attachment: Cell<Option<Rc<dyn Any>>>,
}

/// Each run looks for its inputs' copies, so their devices are at hand.
struct DeviceCopy {
    device: DeviceId,
    memory: Rc<dyn DeviceMemory>,
}

impl Buffer {
    pub fn on_host(dtype: DType, len: usize, block: Rc<Block>) -> Buffer {
        Buffer {
            dtype,
            len,
            home: DeviceId::HOST,
            host: block.into(),
            copies: RefCell::default(),
            attachment: Cell::default(),
        }
    }

    pub fn on_device(dtype: DType, len: usize, memory: Rc<dyn DeviceMemory>) -> Buffer {
        let home = memory.device();
        Buffer {
            dtype,
            len,
            home,
            host: OnceCell::new(),
            copies: RefCell::new([DeviceCopy { device: home, memory }].into()),
            attachment: Cell::default(),
        }
    }

    /// The device that produced the data.
    pub fn home(&self) -> DeviceId {
        self.home
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn byte_len(&self) -> usize {
        self.len * self.dtype.width()
    }

    /// The host copy, which is fetched the first time that it is asked for.
    pub fn host(&self) -> Result<&Rc<Block>> {
        if let Some(block) = self.host.get() {
            return Ok(block);
        }
        let block = self.copies.borrow()[0].memory.download()?;
        Ok(self.host.get_or_init(|| block))
    }

    pub fn copy_on(&self, device: DeviceId) -> Option<Ref<'_, Rc<dyn DeviceMemory>>> {
        Ref::filter_map(self.copies.borrow(), |copies| {
            Some(&copies.iter().find(|copy| copy.device == device)?.memory)
        })
        .ok()
    }

    pub fn is_on(&self, device: DeviceId) -> bool {
        if device == DeviceId::HOST { self.host.get().is_some() } else { self.copy_on(device).is_some() }
    }

    /// A device other than the host that holds the data, if there is one.
    pub fn device(&self) -> Option<DeviceId> {
        self.copies.borrow().first().map(|copy| copy.device)
    }

    pub fn add_copy(&self, memory: Rc<dyn DeviceMemory>) {
        self.copies.borrow_mut().push(DeviceCopy { device: memory.device(), memory });
    }

    /// Frees the copy on a device, unless the data was made there.
    pub fn drop_upload(&self, device: DeviceId) {
        if device != self.home {
            self.copies.borrow_mut().retain(|copy| copy.device != device);
        }
    }

    /// What an evaluator has worked out from the data, and keeps for as long as that lives.
    pub fn attachment<T: Any + Default>(&self) -> Rc<T> {
        let attachment: Rc<T> =
            self.attachment.take().and_then(|any| any.downcast().ok()).unwrap_or_default();
        self.attachment.set(Some(attachment.clone()));
        attachment
    }

    pub fn drop_attachment(&self) {
        self.attachment.take();
    }

    /// A new buffer in this one's memory, for an update in place by a caller that will not read this one
    /// again. Declines if a host array still shows that memory, or if it is a file's.
    pub fn successor(&self) -> Option<Buffer> {
        if self.home != DeviceId::HOST {
            let memory = self.copies.borrow()[0].memory.clone();
            let own_holders = 1 + usize::from(self.host.get().is_some());
            let is_shown = memory.host_block().is_some_and(|block| Rc::strong_count(block) > own_holders);
            return (!is_shown).then(|| Buffer::on_device(self.dtype, self.len, memory));
        }
        let block = self.host.get().filter(|block| Rc::strong_count(block) == 1 && !block.is_mapped())?;
        Some(Buffer::on_host(self.dtype, self.len, block.clone()))
    }
}

/// A buffer seen as a row-major tensor.
#[derive(Clone)]
pub struct Value {
    pub dims: Dims,
    pub buffer: Rc<Buffer>,
    /// A complex value's buffer holds twice as many floats.
    dtype: DType,
}

impl Value {
    pub fn new(dtype: DType, dims: Dims, buffer: Rc<Buffer>) -> Value {
        debug_assert_eq!(buffer.dtype, dtype.real());
        Value { dims, buffer, dtype }
    }

    pub fn on_host(dtype: DType, dims: Dims, block: Rc<Block>) -> Value {
        let len = dims.iter().product::<usize>() * dtype.parts();
        Value::new(dtype, dims, Rc::new(Buffer::on_host(dtype.real(), len, block)))
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn len(&self) -> usize {
        self.buffer.len / self.dtype.parts()
    }

    pub fn shape(&self) -> Shape {
        Shape::known(&self.dims)
    }

    pub fn to_host(&self) -> Result<Array> {
        Ok(Array { dtype: self.dtype(), dims: self.dims.clone(), block: self.buffer.host()?.clone() })
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Value {
        Value::on_host(array.dtype, array.dims, array.block)
    }
}
