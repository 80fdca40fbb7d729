# `python tools/package.py lists` rewrites the list.
set(SCRIPTS
  SuperResolution.py
  SuperResolutionGui/__init__.py
  SuperResolutionGui/acquisition.py
  SuperResolutionGui/bids.py
  SuperResolutionGui/device_line.py
  SuperResolutionGui/dicom.py
  SuperResolutionGui/differences.py
  SuperResolutionGui/forecast.py
  SuperResolutionGui/form.py
  SuperResolutionGui/geometry.py
  SuperResolutionGui/height.py
  SuperResolutionGui/install.py
  SuperResolutionGui/interpreter.py
  SuperResolutionGui/labels.py
  SuperResolutionGui/logic.py
  SuperResolutionGui/outline.py
  SuperResolutionGui/panel.py
  SuperResolutionGui/proposals.py
  SuperResolutionGui/result_section.py
  SuperResolutionGui/results.py
  SuperResolutionGui/same_contrast.py
  SuperResolutionGui/sample_data.py
  SuperResolutionGui/selection.py
  SuperResolutionGui/self_test.py
  SuperResolutionGui/sequences.py
  SuperResolutionGui/settings.py
  SuperResolutionGui/task.py
  SuperResolutionGui/torch_build.py
  SuperResolutionGui/transfer.py
  SuperResolutionGui/views.py
  SuperResolutionGui/wording.py
  SuperResolutionGui/worker_process.py
  )

slicerMacroBuildScriptedModule(NAME SuperResolution SCRIPTS ${SCRIPTS} WITH_GENERIC_TESTS)
