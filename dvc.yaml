# download → clean → folds, graph, plan → train → ablate, audit, analyse_kqn → report
#
# Every study runs this file, and differs only in params.yaml. In a study, src/knowtrace links to the installed
# package. DVC does not follow imports, so each stage lists its code; a test keeps the lists complete.
stages:
  download:
    foreach: ${datasets}
    do:
      cmd: python -m knowtrace.stages.download '${key}'
      params:
        - datasets.${key}
      deps:
        - src/knowtrace/core
        - src/knowtrace/data/download.py
        - src/knowtrace/data/sources.py
        - src/knowtrace/pipeline/sources.yaml
        - src/knowtrace/stages/download.py
      outs:
        # persist: a file that was fetched by hand must outlive a rerun.
        - data/raw/${key}/${item.source}: {cache: false, persist: true}

  clean:
    foreach: ${datasets}
    do:
      cmd: python -m knowtrace.stages.clean '${key}'
      params:
        - datasets.${key}
        - split.seed
      deps:
        - data/raw/${key}/${item.source}
        - src/knowtrace/core
        - src/knowtrace/data
        - src/knowtrace/pipeline/sources.yaml
        - src/knowtrace/pipeline/published.yaml
        - src/knowtrace/stages/clean.py
      outs:
        - data/clean/${key}: {cache: false}
      metrics:
        - reports/datasets/${key}.json: {cache: false}

  folds:
    foreach: ${datasets}
    do:
      cmd: python -m knowtrace.stages.folds '${key}'
      params:
        - split.seed
      deps:
        - data/clean/${key}
        - src/knowtrace/core
        - src/knowtrace/data/folds.py
        - src/knowtrace/data/schema.py
        - src/knowtrace/stages/folds.py
      outs:
        - data/folds/${key}: {cache: false}

  graph:
    foreach: ${datasets}
    do:
      cmd: python -m knowtrace.stages.graph '${key}'
      deps:
        - data/clean/${key}
        - src/knowtrace/core
        - src/knowtrace/data/graph.py
        - src/knowtrace/data/schema.py
        - src/knowtrace/stages/graph.py
      outs:
        - data/graph/${key}: {cache: false}

  # Checks params.yaml, and writes each training stage's plan: its settings, and a hash of the code that it imports.
  # A stage reruns when its own plan changes. Listing params and code under every stage would triple DVC's idle time.
  plan:
    cmd: python -m knowtrace.stages.plan
    params:
      - params.yaml:
    deps:
      - models
      - src/knowtrace/core
      - src/knowtrace/data
      - src/knowtrace/kernels
      - src/knowtrace/models
      - src/knowtrace/training
      - src/knowtrace/evaluation
      - src/knowtrace/experiments
      - src/knowtrace/analyses
      - src/knowtrace/plans.py
      - src/knowtrace/stages
    outs:
      - runs/plans: {cache: false}

  # A stage that trains has one output, a small file in git, so a fresh clone retrains nothing.
  # Weights and predictions lie in runs/trainings, keyed by code, data and settings.
  train:
    matrix:
      dataset: ${train.datasets}
      model: ${models}
    cmd: python -m knowtrace.stages.train '${item.dataset}' '${item.model}'
    deps:
      - runs/plans/train/${item.dataset}-${item.model}.json
      - data/clean/${item.dataset}
      - data/folds/${item.dataset}
      - data/graph/${item.dataset}
    outs:
      - runs/results/train/${item.dataset}-${item.model}.json: {cache: false}

  ablate:
    foreach: ${ablations}
    do:
      cmd: python -m knowtrace.stages.ablate '${key}'
      deps:
        - runs/plans/ablate/${key}.json
        - runs/results/train/${item.dataset}-${item.model}.json
        - data/clean/${item.dataset}
        - data/folds/${item.dataset}
        - data/graph/${item.dataset}
      outs:
        - runs/results/ablate/${key}.json: {cache: false}

  audit:
    foreach: ${audits}
    do:
      cmd: python -m knowtrace.stages.audit '${key}'
      deps:
        - runs/plans/audit/${key}.json
        - runs/results/train/${item.dataset}-${item.model}.json
        - data/clean/${item.dataset}
        - data/folds/${item.dataset}
        - data/graph/${item.dataset}
      outs:
        - runs/results/audit/${key}.json: {cache: false}

  analyse_kqn:
    foreach: ${kqn_analyses}
    do:
      cmd: python -m knowtrace.stages.analyse_kqn '${key}'
      deps:
        - runs/plans/analyse_kqn/${key}.json
        - data/clean/${item.dataset}
        - data/folds/${item.dataset}
        - data/graph/${item.dataset}
      outs:
        - runs/results/analyse_kqn/${key}.json: {cache: false}

  report:
    cmd: python -m knowtrace.stages.report
    params:
      - params.yaml:
    deps:
      - runs/results
      - reports/datasets
      - src/knowtrace/core
      - src/knowtrace/data/logs/output.py
      - src/knowtrace/data/sources.py
      - src/knowtrace/pipeline/published.yaml
      - src/knowtrace/report
      - src/knowtrace/stages/report.py
    outs:
      - reports/results.md: {cache: false}
      - reports/results.html: {cache: false}
      - reports/results.tex: {cache: false}
      - reports/results.csv: {cache: false}
      - reports/statistics.md: {cache: false}
      - reports/statistics.csv: {cache: false}
      - reports/curves.csv: {cache: false}
      - reports/tables: {cache: false}
      - reports/figures: {cache: false}
    metrics:
      - reports/metrics.json: {cache: false}

plots:
  - reports/results.csv:
      template: src/knowtrace/pipeline/intervals.vl.json
      x: auc
      y: model
      title: Test AUC with its 95% interval
  - reports/curves.csv:
      template: src/knowtrace/pipeline/curves.vl.json
      x: epoch
      y: valid_auc
      title: Validation AUC by epoch
