"""The workloads, by suite."""

from workloads import Target, Workload

from suites import convs, formulas, main, matmuls, scans, science, transformer, transforms

__all__ = ["SUITES", "by_title", "main", "names", "select"]

SUITES = {
    "main": main.workloads,
    "formulas": formulas.workloads,
    "matmuls": matmuls.workloads,
    "convs": convs.workloads,
    "science": science.workloads,
    "training": transformer.workloads,
    "transforms": transforms.workloads,
    "scans": scans.workloads,
}


def select(wanted: list[str], target: Target) -> dict[str, list[Workload]]:
    return {
        suite: [workload for workload in workloads(target) if {"all", suite, workload.name} & {*wanted}]
        for suite, workloads in SUITES.items()
    }


def everything(target: Target) -> list[Workload]:
    return [workload for workloads in SUITES.values() for workload in workloads(target)]


def names(target: Target) -> list[str]:
    return ["all", *SUITES, *dict.fromkeys(workload.name for workload in everything(target))]


def by_title(target: Target) -> dict[str, Workload]:
    return {workload.title: workload for workload in [*everything(target), main.copy(target)]}
