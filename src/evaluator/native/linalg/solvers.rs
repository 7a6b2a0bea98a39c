//! The factorisations that take a fixed number of steps, LU, Cholesky and QR, and what follows from them.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::lu::partial_pivoting::factor as lu;
use faer::linalg::qr::no_pivoting::factor as qr;
use faer::linalg::{householder, triangular_solve};
use faer::prelude::default;
use faer::{Conj, Mat, Par, c64};

use super::storage::{Number, keep_lower_triangle, update_each};
use super::{Fault, NOT_FINITE};
use crate::graph::Linalg;

pub struct Lu<T> {
    /// Both triangles. The lower one's diagonal is ones.
    factors: Mat<T>,
    /// The row of the matrix that each row of the factors is.
    rows: Vec<usize>,
    swaps: usize,
    par: Par,
}

pub struct Determinant<T> {
    pub value: T,
    pub sign: T,
    pub log_abs: f64,
}

impl<T: Number> Lu<T> {
    pub fn new(mut a: Mat<T>, par: Par) -> Lu<T> {
        let side = a.nrows();
        let mut rows = vec![0usize; side];
        let mut inverse_rows = vec![0; side];
        let mut scratch = MemBuffer::new(lu::lu_in_place_scratch::<usize, T>(side, side, par, default()));
        let stack = MemStack::new(&mut scratch);
        let swaps = lu::lu_in_place(a.as_mut(), &mut rows, &mut inverse_rows, par, stack, default())
            .0
            .transposition_count;
        Lu { factors: a, rows, swaps, par }
    }

    pub fn solve(&self, b: Mat<T>) -> Result<Mat<T>, Fault> {
        if has_zero_on_diagonal(&self.factors) {
            return Err(Linalg::SINGULAR);
        }
        let mut x = Mat::from_fn(b.nrows(), b.ncols(), |row, column| b[(self.rows[row], column)]);
        triangular_solve::solve_unit_lower_triangular_in_place(self.factors.as_ref(), x.as_mut(), self.par);
        triangular_solve::solve_upper_triangular_in_place(self.factors.as_ref(), x.as_mut(), self.par);
        Ok(x)
    }

    pub fn determinant(&self) -> Determinant<T> {
        if has_zero_on_diagonal(&self.factors) {
            let zero = T::from_complex(c64::ZERO);
            return Determinant { value: zero, sign: zero, log_abs: f64::NEG_INFINITY };
        }
        let mut sign = c64::from(if self.swaps.is_multiple_of(2) { 1.0 } else { -1.0 });
        // The magnitude is `fraction * 2 ** exponent`, so that it cannot overflow on the way.
        let mut fraction = 1.0;
        let mut exponent = 0;
        for pivot in (0..self.rows.len()).map(|at| self.factors[(at, at)]) {
            let magnitude = pivot.magnitude();
            let pivot: c64 = pivot.into();
            sign *=
                if pivot.im == 0.0 && !pivot.is_nan() { pivot.re.signum().into() } else { pivot / magnitude };
            let (own_fraction, own_exponent) = libm::frexp(magnitude);
            let (product, carry) = libm::frexp(fraction * own_fraction);
            fraction = product;
            exponent += own_exponent + carry;
        }
        let value =
            c64::new(libm::ldexp(sign.re * fraction, exponent), libm::ldexp(sign.im * fraction, exponent));
        let log_abs = (2.0 * fraction).ln() + f64::from(exponent - 1) * std::f64::consts::LN_2;
        Determinant { value: T::from_complex(value), sign: T::from_complex(sign), log_abs }
    }
}

fn has_zero_on_diagonal<T: Number>(matrix: &Mat<T>) -> bool {
    (0..matrix.nrows()).any(|at| matrix[(at, at)].magnitude() == 0.0)
}

pub fn solve_triangular<T: Number>(
    a: &Mat<T>,
    is_upper: bool,
    mut b: Mat<T>,
    par: Par,
) -> Result<Mat<T>, Fault> {
    if has_zero_on_diagonal(a) {
        return Err(Linalg::SINGULAR);
    }
    if is_upper {
        triangular_solve::solve_upper_triangular_in_place(a.as_ref(), b.as_mut(), par);
    } else {
        triangular_solve::solve_lower_triangular_in_place(a.as_ref(), b.as_mut(), par);
    }
    Ok(b)
}

/// The product of the determinant and the inverse is accurate however nearly singular the matrix is (Stewart, "On
/// the adjugate matrix"). So one that is singular outright is shifted by as little as makes it regular.
pub fn adjugate<T: Number>(a: Mat<T>, par: Par) -> Mat<T> {
    let side = a.nrows();
    let mut shifted = a.clone();
    let mut shift = (a.norm_max() * f64::EPSILON).max(f64::MIN_POSITIVE.sqrt());
    loop {
        let factors = Lu::new(shifted.clone(), par);
        if let Ok(mut inverse) = factors.solve(Mat::identity(side, side)) {
            let determinant = factors.determinant().value;
            update_each(&mut inverse, |element| T::from_complex(element.into() * determinant.into()));
            return inverse;
        }
        (0..side).for_each(|at| shifted[(at, at)] = T::from_complex(a[(at, at)].into() + shift));
        shift *= 4.0;
    }
}

pub fn cholesky<T: Number>(mut a: Mat<T>, par: Par) -> Result<Mat<T>, Fault> {
    keep_lower_triangle(&mut a);
    let mut scratch = MemBuffer::new(llt::cholesky_in_place_scratch::<T>(a.nrows(), par, default()));
    llt::cholesky_in_place(a.as_mut(), default(), par, MemStack::new(&mut scratch), default())
        .map_err(|_| Linalg::NOT_POSITIVE_DEFINITE)?;
    keep_lower_triangle(&mut a);
    Ok(a)
}

pub fn qr<T: Number>(mut a: Mat<T>, is_complete: bool, par: Par) -> Result<[Mat<T>; 2], Fault> {
    if !a.is_all_finite() {
        return Err(NOT_FINITE);
    }
    let (rows, columns) = a.shape();
    let least = rows.min(columns);
    let inner = if is_complete { rows } else { least };
    let mut q = Mat::<T>::identity(rows, inner);
    let mut r = Mat::<T>::zeros(inner, columns);
    if least == 0 {
        return Ok([q, r]);
    }

    let block = qr::recommended_block_size::<T>(rows, columns);
    let mut coefficients = Mat::zeros(block, least);
    let to_factorise = qr::qr_in_place_scratch::<T>(rows, columns, block, par, default());
    let to_apply =
        householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<T>(rows, block, inner);
    let mut scratch = MemBuffer::new(to_factorise.or(to_apply));
    let stack = MemStack::new(&mut scratch);
    qr::qr_in_place(a.as_mut(), coefficients.as_mut(), par, stack, default());
    householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
        a.subcols(0, least),
        coefficients.as_ref(),
        Conj::No,
        q.as_mut(),
        par,
        stack,
    );

    // With a positive diagonal, the factors are unique and vary smoothly.
    let phase = |at: usize| match a[(at, at)].magnitude() {
        0.0 => c64::ONE,
        magnitude => a[(at, at)].into() / magnitude,
    };
    let phases: Vec<c64> = (0..least).map(phase).collect();
    let turned = |element: T, phase: c64| T::from_complex(element.into() * phase);
    for column in 0..columns {
        for row in 0..least.min(column) {
            r[(row, column)] = turned(a[(row, column)], phases[row].conj());
        }
    }
    for (at, &phase) in phases.iter().enumerate() {
        r[(at, at)] = T::from_complex(a[(at, at)].magnitude().into());
        q.col_as_slice_mut(at).iter_mut().for_each(|element| *element = turned(*element, phase));
    }
    Ok([q, r])
}
