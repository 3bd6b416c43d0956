# download → clean → folds, graph, plan → train → ablate, audit, analyse_kqn → report
#
# Every study runs this file, and differs only in params.yaml. In a study, src/knowtrace links to the installed
# package. DVC does not follow imports, so each stage lists its code; a test keeps the lists complete.
stages:
  # Git ignores the link, so a fresh clone and an experiment's temporary workspace create it here.
  link:
    cmd: python -m knowtrace.stages.link
    outs:
      - runs/link: {cache: false}

  download:
    foreach: ${datasets}
    do:
      cmd: python -m knowtrace.stages.download '${key}'
      params:
        - datasets.${key}
      deps:
        - runs/link
        - src/knowtrace/core
        - src/knowtrace/config
        - src/knowtrace/data/download.py
        - src/knowtrace/data/sources.py
        - src/knowtrace/pipeline/sources.yaml
        - src/knowtrace/stages/download.py
      outs:
        # Not cached, and persistent: a file that was placed by hand must outlive `dvc checkout` and a rerun.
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
        - src/knowtrace/config
        - src/knowtrace/data
        - src/knowtrace/pipeline/sources.yaml
        - src/knowtrace/pipeline/published.yaml
        - src/knowtrace/stages/clean.py
      outs:
        - data/clean/${key}
      metrics:
        - reports/datasets/${key}.json: {cache: false}

  folds:
    foreach: ${datasets}
    do:
      cmd: python -m knowtrace.stages.folds '${key}'
      params:
        - split
      deps:
        - data/clean/${key}
        - src/knowtrace/core
        - src/knowtrace/config
        - src/knowtrace/data/folds.py
        - src/knowtrace/data/schema.py
        - src/knowtrace/stages/folds.py
      outs:
        - data/folds/${key}

  graph:
    foreach: ${datasets}
    do:
      cmd: python -m knowtrace.stages.graph '${key}'
      deps:
        - data/clean/${key}
        - src/knowtrace/core
        - src/knowtrace/config
        - src/knowtrace/data/graph.py
        - src/knowtrace/data/schema.py
        - src/knowtrace/stages/graph.py
      outs:
        - data/graph/${key}

  # Checks params.yaml, and writes each training stage's plan: its settings, and the protocol's and model's versions.
  # A stage reruns when its own plan changes. Listing params under every stage would triple DVC's idle time.
  # It also copies the tracked records to runs/trainings, because DVC deletes a stage's result before it reruns.
  plan:
    cmd: python -m knowtrace.stages.plan
    params:
      - params.yaml:
    deps:
      - runs/link
      - models
      - src/knowtrace/core
      - src/knowtrace/config
      - src/knowtrace/data
      - src/knowtrace/kernels
      - src/knowtrace/models
      - src/knowtrace/training
      - src/knowtrace/evaluation
      - src/knowtrace/experiments
      - src/knowtrace/analyses
      - src/knowtrace/plans.py
      - src/knowtrace/study/result_import.py
      - src/knowtrace/stages/plan.py
    outs:
      - runs/plans: {cache: false}

  # A stage that trains has one output, a small file in git, so a fresh clone retrains nothing.
  # Weights and predictions are stored in runs/trainings, keyed by data, settings and versions.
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
      - src/knowtrace/config
      - src/knowtrace/data
      - src/knowtrace/experiments/cache_key.py
      - src/knowtrace/experiments/format1.py
      - src/knowtrace/experiments/records.py
      - src/knowtrace/experiments/results.py
      - src/knowtrace/analyses/kqn_result.py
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
      template: pipeline/intervals.vl.json
      x: auc
      y: model
      title: Test AUC with its 95% interval
  - reports/curves.csv:
      template: pipeline/curves.vl.json
      x: epoch
      y: valid_auc
      title: Validation AUC by epoch
