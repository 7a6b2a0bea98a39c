//! The statements that load and store, as vectors where an address allows that.

use super::{Emitter, Source};
use crate::evaluator::opencl::codegen::addressing::Address;
use crate::evaluator::opencl::codegen::extents::Flag;
use crate::evaluator::opencl::codegen::{buffer_dtype, c};
use crate::plan::Reg;

impl Emitter<'_> {
    pub fn stores(&self, width: usize) -> String {
        self.unless_failed((0..self.kernel.stores.len()).map(|store| self.store(store, width)).collect())
    }

    /// After a failed check, a variable must keep its value.
    pub fn unless_failed(&self, stores: String) -> String {
        if self.step.updates_in_place { format!("if (fault[0] == 0) {{\n{stores}}}\n") } else { stores }
    }

    /// `store` is a position among the kernel's stores.
    pub fn store(&self, store: usize, width: usize) -> String {
        let scalars = || -> String {
            (0..width)
                .map(|element| self.store_at(store, element, &self.store_offset(store, element)))
                .collect()
        };
        match self.store_address(store).is_vector {
            Flag::Always if width > 1 => self.vector_store(store, width),
            Flag::Passed(is_vector) if width > 1 => {
                let [vector, scalars] =
                    [self.vector_store(store, width), scalars()].map(|text| c::indented(&text));
                format!("if ({is_vector}) {{\n{vector}}} else {{\n{scalars}}}\n")
            }
            _ => scalars(),
        }
    }

    pub fn store_offset(&self, store: usize, element: usize) -> String {
        self.offset(self.store_address(store), element)
    }

    pub fn store_at(&self, store: usize, element: usize, offset: &str) -> String {
        let buffer = self.kernel.stores[store].buffer;
        let scalar = c::storage_type(buffer_dtype(self.step, buffer));
        let at = |buffer| format!("b{buffer}[{offset}]");
        self.assignment(buffer, scalar, at, self.stored_value(store, element))
    }

    fn vector_store(&self, store: usize, width: usize) -> String {
        let buffer = self.kernel.stores[store].buffer;
        let vector = self.vector_type(buffer, width);
        let values: Vec<String> = (0..width).map(|element| self.stored_value(store, element)).collect();
        let at = |buffer| format!("*(__global {vector} *)(b{buffer} + {})", self.store_offset(store, 0));
        self.assignment(buffer, &vector, at, format!("({vector})({})", values.join(", ")))
    }

    /// `at` names the stored elements in any buffer. After a failed check, a variable keeps its old ones.
    fn assignment(&self, buffer: usize, c_type: &str, at: impl Fn(usize) -> String, value: String) -> String {
        match self.step.restores.iter().find(|(new, _)| *new == buffer) {
            // Loaded ahead of the choice, which is then a select. A branch would keep loads from overlapping.
            Some(&(new, old)) => format!(
                "{{ const {c_type} old = {}; {} = fault[0] == 0 ? {value} : old; }}\n",
                at(old),
                at(new)
            ),
            None => format!("{} = {value};\n", at(buffer)),
        }
    }

    pub(super) fn address(&self, reg: Reg) -> &Address {
        let Source::Address(position) = self.sources[reg] else { unreachable!("it has a layout") };
        &self.addresses[position]
    }

    pub(super) fn store_address(&self, store: usize) -> &Address {
        &self.addresses[self.store_addresses[store]]
    }

    pub(super) fn offset(&self, address: &Address, element: usize) -> String {
        address.offset(element, self.signed_type())
    }

    fn stored_value(&self, store: usize, element: usize) -> String {
        let store = &self.kernel.stores[store];
        c::to_storage(buffer_dtype(self.step, store.buffer), &self.variable(store.value, element))
    }

    fn vector_type(&self, buffer: usize, width: usize) -> String {
        format!("{}{width}", c::storage_type(buffer_dtype(self.step, buffer)))
    }

    pub(super) fn load(&self, buffer: usize, offset: &str) -> String {
        c::from_storage(buffer_dtype(self.step, buffer), format!("b{buffer}[{offset}]"))
    }

    fn loaded_buffer(&self, reg: Reg) -> usize {
        self.kernel.insts()[reg].buffer().expect("it is a load")
    }

    /// The type of a load's vector, as it lies in memory.
    pub fn loaded_type(&self, reg: Reg, width: usize) -> String {
        self.vector_type(self.loaded_buffer(reg), width)
    }

    /// An expression of that type.
    pub fn loaded_vector(&self, reg: Reg, width: usize) -> String {
        let buffer = self.loaded_buffer(reg);
        let vector = self.vector_type(buffer, width);
        let address = self.address(reg);
        let whole = format!("*(__global const {vector} *)(b{buffer} + {})", self.offset(address, 0));
        let Flag::Passed(is_vector) = address.is_vector else { return whole };
        let scalar = |element| format!("\n    b{buffer}[{}]", self.offset(address, element));
        let scalars: Vec<String> = (0..width).map(scalar).collect();
        format!("{is_vector} ? {whole} : ({vector})({})", scalars.join(","))
    }

    /// The same for data that is read only once, if it is an aligned vector of four words.
    pub fn streamed_vector(&self, reg: Reg, width: usize) -> Option<String> {
        let buffer = self.loaded_buffer(reg);
        let address = self.address(reg);
        let bytes = buffer_dtype(self.step, buffer).width() * width;
        (bytes == size_of::<[u32; 4]>() && matches!(address.is_vector, Flag::Always)).then(|| {
            let vector = self.vector_type(buffer, width);
            format!("as_{vector}(stream_unless_written(item, b{buffer} + {}))", self.offset(address, 0))
        })
    }

    /// Declares a load's variables, given such an expression.
    pub fn elements_of(&self, reg: Reg, width: usize, vector: &str) -> String {
        let dtype = buffer_dtype(self.step, self.loaded_buffer(reg));
        let elements =
            self.define(reg, width, |element| c::from_storage(dtype, format!("w{reg}.s{element}")));
        format!("const {} w{reg} = {vector};\n{elements}", self.loaded_type(reg, width))
    }
}
