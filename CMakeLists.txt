cmake_minimum_required(VERSION 3.20.6...3.22.6 FATAL_ERROR)

project(SuperResolution)

set(EXTENSION_CATEGORY "Filtering")
set(EXTENSION_CONTRIBUTORS "The SuperResolution contributors")
set(EXTENSION_DESCRIPTION "Makes a coarse CT or MRI sharp, or merges axial, coronal and sagittal series into one sharp volume. Research software, not a medical device.")
set(EXTENSION_DEPENDS "PyTorch")
# The project has no public address yet. The catalogue needs these three before it lists the extension.
set(EXTENSION_HOMEPAGE "")
set(EXTENSION_ICONURL "")
set(EXTENSION_SCREENSHOTURLS "")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(SuperResolution)

# Files are installed at their path relative to the CMakeLists.txt that lists them, and those outside its folder are
# silently left out. So the library and the resources are listed here, and land beside the module.
# `python tools/package.py lists` rewrites the lists.
set(SCRIPTS
  SuperResolutionLib/__init__.py
  SuperResolutionLib/acquisition.py
  SuperResolutionLib/api.py
  SuperResolutionLib/atomic.py
  SuperResolutionLib/cli/__init__.py
  SuperResolutionLib/cli/__main__.py
  SuperResolutionLib/cli/cohort.py
  SuperResolutionLib/cli/console.py
  SuperResolutionLib/cli/degrade.py
  SuperResolutionLib/cli/demo.py
  SuperResolutionLib/cli/doctor.py
  SuperResolutionLib/cli/evaluate.py
  SuperResolutionLib/cli/explain.py
  SuperResolutionLib/cli/fingerprint.py
  SuperResolutionLib/cli/main.py
  SuperResolutionLib/cli/options.py
  SuperResolutionLib/cli/region.py
  SuperResolutionLib/cli/run.py
  SuperResolutionLib/cli/task.py
  SuperResolutionLib/cli/train.py
  SuperResolutionLib/device.py
  SuperResolutionLib/errors.py
  SuperResolutionLib/evaluation/__init__.py
  SuperResolutionLib/evaluation/attribution.py
  SuperResolutionLib/evaluation/attribution_picture.py
  SuperResolutionLib/evaluation/comparison.py
  SuperResolutionLib/evaluation/degradation.py
  SuperResolutionLib/evaluation/metrics.py
  SuperResolutionLib/evaluation/report.py
  SuperResolutionLib/evaluation/slices.py
  SuperResolutionLib/evaluation/tile.py
  SuperResolutionLib/frames.py
  SuperResolutionLib/grid.py
  SuperResolutionLib/inr/__init__.py
  SuperResolutionLib/inr/adam.py
  SuperResolutionLib/inr/calibration.py
  SuperResolutionLib/inr/crossings.py
  SuperResolutionLib/inr/encoding.py
  SuperResolutionLib/inr/faults.py
  SuperResolutionLib/inr/field.py
  SuperResolutionLib/inr/fit.py
  SuperResolutionLib/inr/fusion.py
  SuperResolutionLib/inr/method.py
  SuperResolutionLib/inr/oblique.py
  SuperResolutionLib/inr/paper.py
  SuperResolutionLib/inr/profiles.py
  SuperResolutionLib/inr/region.py
  SuperResolutionLib/inr/registration.py
  SuperResolutionLib/inr/remainder.py
  SuperResolutionLib/inr/shading.py
  SuperResolutionLib/inr/single.py
  SuperResolutionLib/inr/smoothness.py
  SuperResolutionLib/inr/stack.py
  SuperResolutionLib/inr/tiles.py
  SuperResolutionLib/inr/view.py
  SuperResolutionLib/intensity.py
  SuperResolutionLib/io/__init__.py
  SuperResolutionLib/io/destination.py
  SuperResolutionLib/io/dicom_geometry.py
  SuperResolutionLib/io/dicom_reading.py
  SuperResolutionLib/io/dicom_stacks.py
  SuperResolutionLib/io/dicom_writing.py
  SuperResolutionLib/io/finding.py
  SuperResolutionLib/io/formats.py
  SuperResolutionLib/io/images.py
  SuperResolutionLib/io/itk_files.py
  SuperResolutionLib/io/lazy.py
  SuperResolutionLib/io/nibabel_files.py
  SuperResolutionLib/io/ome_zarr.py
  SuperResolutionLib/io/reading.py
  SuperResolutionLib/io/regrid.py
  SuperResolutionLib/io/source.py
  SuperResolutionLib/io/tiff.py
  SuperResolutionLib/io/tiff_folder.py
  SuperResolutionLib/io/tiff_pillow.py
  SuperResolutionLib/io/writing.py
  SuperResolutionLib/job.py
  SuperResolutionLib/large/__init__.py
  SuperResolutionLib/large/blocks.py
  SuperResolutionLib/large/driver.py
  SuperResolutionLib/large/executors.py
  SuperResolutionLib/large/workspace.py
  SuperResolutionLib/memory.py
  SuperResolutionLib/mtvnet/__init__.py
  SuperResolutionLib/mtvnet/adapt.py
  SuperResolutionLib/mtvnet/any_ratio.py
  SuperResolutionLib/mtvnet/any_ratio_conditions.py
  SuperResolutionLib/mtvnet/any_ratio_inputs.py
  SuperResolutionLib/mtvnet/attention.py
  SuperResolutionLib/mtvnet/baseline.py
  SuperResolutionLib/mtvnet/checkpoint_config.py
  SuperResolutionLib/mtvnet/checkpoints.py
  SuperResolutionLib/mtvnet/config.py
  SuperResolutionLib/mtvnet/convert.py
  SuperResolutionLib/mtvnet/engine.py
  SuperResolutionLib/mtvnet/ensemble.py
  SuperResolutionLib/mtvnet/fast/__init__.py
  SuperResolutionLib/mtvnet/fast/form.py
  SuperResolutionLib/mtvnet/fast/head.py
  SuperResolutionLib/mtvnet/fast/kernels.py
  SuperResolutionLib/mtvnet/fast/stem.py
  SuperResolutionLib/mtvnet/fast/transformer.py
  SuperResolutionLib/mtvnet/lattice.py
  SuperResolutionLib/mtvnet/loading.py
  SuperResolutionLib/mtvnet/method.py
  SuperResolutionLib/mtvnet/network.py
  SuperResolutionLib/mtvnet/placement.py
  SuperResolutionLib/mtvnet/runner.py
  SuperResolutionLib/mtvnet/shared_head.py
  SuperResolutionLib/mtvnet/svhat.py
  SuperResolutionLib/mtvnet/tiling.py
  SuperResolutionLib/mtvnet/transfers.py
  SuperResolutionLib/mtvnet/transformer.py
  SuperResolutionLib/mtvnet/upsampling.py
  SuperResolutionLib/mtvnet/weights.py
  SuperResolutionLib/mtvnet/windows.py
  SuperResolutionLib/phantom.py
  SuperResolutionLib/pipeline.py
  SuperResolutionLib/plan.py
  SuperResolutionLib/progress.py
  SuperResolutionLib/records.py
  SuperResolutionLib/request.py
  SuperResolutionLib/resample.py
  SuperResolutionLib/ringing.py
  SuperResolutionLib/selfcheck.py
  SuperResolutionLib/survey.py
  SuperResolutionLib/training/__init__.py
  SuperResolutionLib/training/any_ratio_anatomy.py
  SuperResolutionLib/training/any_ratio_examples.py
  SuperResolutionLib/training/any_ratio_optimiser.py
  SuperResolutionLib/training/cache.py
  SuperResolutionLib/training/examples.py
  SuperResolutionLib/training/fixed_scale_examples.py
  SuperResolutionLib/training/foreground.py
  SuperResolutionLib/training/logbook.py
  SuperResolutionLib/training/loop.py
  SuperResolutionLib/training/paired_examples.py
  SuperResolutionLib/training/pairing.py
  SuperResolutionLib/training/patches.py
  SuperResolutionLib/training/preparation.py
  SuperResolutionLib/training/recipe.py
  SuperResolutionLib/training/rescanning.py
  SuperResolutionLib/training/run_folder.py
  SuperResolutionLib/training/simulation.py
  SuperResolutionLib/training/sources.py
  SuperResolutionLib/training/stored.py
  SuperResolutionLib/training/synthetic.py
  SuperResolutionLib/training/team.py
  SuperResolutionLib/training/train.py
  SuperResolutionLib/training/update.py
  SuperResolutionLib/volume.py
  SuperResolutionLib/worker/__init__.py
  SuperResolutionLib/worker/protocol.py
  SuperResolutionLib/worker/serve.py
  SuperResolutionLib/worker/tasks.py
  SuperResolutionLib/worker/voxel_files.py
  )

set(RESOURCES
  Resources/Icons/SuperResolution.png
  Resources/UI/SuperResolution.ui
  SuperResolutionLib/evaluation/report.html
  SuperResolutionLib/weights/compact.safetensors
  SuperResolutionLib/weights/compact.toml
  )

slicerMacroBuildScriptedModule(NAME SuperResolutionLib SCRIPTS ${SCRIPTS} RESOURCES ${RESOURCES})

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
