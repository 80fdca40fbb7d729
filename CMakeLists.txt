cmake_minimum_required(VERSION 3.20.6...3.22.6 FATAL_ERROR)

project(SuperResolution)

set(EXTENSION_CATEGORY "Filtering")
set(EXTENSION_CONTRIBUTORS "The SuperResolution contributors")
set(EXTENSION_DESCRIPTION "Makes a coarse CT or MRI sharp, or merges axial, coronal and sagittal series into one sharp volume. Research software, not a medical device.")
set(EXTENSION_DEPENDS "NA")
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
  SuperResolutionLib/api.py
  SuperResolutionLib/calibration/__init__.py
  SuperResolutionLib/calibration/alignment.py
  SuperResolutionLib/calibration/assumptions.py
  SuperResolutionLib/calibration/bias_field.py
  SuperResolutionLib/calibration/calibrate.py
  SuperResolutionLib/calibration/crossings.py
  SuperResolutionLib/calibration/interleave.py
  SuperResolutionLib/calibration/motion.py
  SuperResolutionLib/calibration/outliers.py
  SuperResolutionLib/calibration/profiles.py
  SuperResolutionLib/calibration/region.py
  SuperResolutionLib/calibration/registration.py
  SuperResolutionLib/calibration/steps.py
  SuperResolutionLib/calibration/zigzag.py
  SuperResolutionLib/cli/__init__.py
  SuperResolutionLib/cli/__main__.py
  SuperResolutionLib/cli/cohort.py
  SuperResolutionLib/cli/console.py
  SuperResolutionLib/cli/convert.py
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
  SuperResolutionLib/errors.py
  SuperResolutionLib/evaluation/__init__.py
  SuperResolutionLib/evaluation/attribution.py
  SuperResolutionLib/evaluation/attribution_picture.py
  SuperResolutionLib/evaluation/comparison.py
  SuperResolutionLib/evaluation/degradation.py
  SuperResolutionLib/evaluation/metrics.py
  SuperResolutionLib/evaluation/phantom.py
  SuperResolutionLib/evaluation/report.py
  SuperResolutionLib/evaluation/selfcheck.py
  SuperResolutionLib/evaluation/slices.py
  SuperResolutionLib/evaluation/tile.py
  SuperResolutionLib/io/__init__.py
  SuperResolutionLib/io/destination.py
  SuperResolutionLib/io/dicom_attributes.py
  SuperResolutionLib/io/dicom_conformance.py
  SuperResolutionLib/io/dicom_geometry.py
  SuperResolutionLib/io/dicom_passes.py
  SuperResolutionLib/io/dicom_reading.py
  SuperResolutionLib/io/dicom_slices.py
  SuperResolutionLib/io/dicom_stacks.py
  SuperResolutionLib/io/dicom_timing.py
  SuperResolutionLib/io/dicom_writing.py
  SuperResolutionLib/io/finding.py
  SuperResolutionLib/io/formats.py
  SuperResolutionLib/io/imagej.py
  SuperResolutionLib/io/images.py
  SuperResolutionLib/io/itk_calls.py
  SuperResolutionLib/io/lazy.py
  SuperResolutionLib/io/metaimage.py
  SuperResolutionLib/io/mgh_minc.py
  SuperResolutionLib/io/nifti_header.py
  SuperResolutionLib/io/nifti_reading.py
  SuperResolutionLib/io/nifti_writing.py
  SuperResolutionLib/io/nrrd_header.py
  SuperResolutionLib/io/nrrd_reading.py
  SuperResolutionLib/io/nrrd_writing.py
  SuperResolutionLib/io/ome_zarr.py
  SuperResolutionLib/io/parts.py
  SuperResolutionLib/io/plain_arrays.py
  SuperResolutionLib/io/reading.py
  SuperResolutionLib/io/regrid.py
  SuperResolutionLib/io/sidecar.py
  SuperResolutionLib/io/source.py
  SuperResolutionLib/io/tiff.py
  SuperResolutionLib/io/tiff_folder.py
  SuperResolutionLib/io/tiff_pillow.py
  SuperResolutionLib/io/units.py
  SuperResolutionLib/io/workspace.py
  SuperResolutionLib/io/writing.py
  SuperResolutionLib/io/zarr_blocks.py
  SuperResolutionLib/io/zarr_sink.py
  SuperResolutionLib/job.py
  SuperResolutionLib/networks/__init__.py
  SuperResolutionLib/networks/inr/__init__.py
  SuperResolutionLib/networks/inr/encoding.py
  SuperResolutionLib/networks/inr/field.py
  SuperResolutionLib/networks/inr/paper.py
  SuperResolutionLib/networks/inr/residual_field.py
  SuperResolutionLib/networks/loading.py
  SuperResolutionLib/networks/mtvnet/__init__.py
  SuperResolutionLib/networks/mtvnet/any_ratio.py
  SuperResolutionLib/networks/mtvnet/any_ratio_conditions.py
  SuperResolutionLib/networks/mtvnet/any_ratio_inputs.py
  SuperResolutionLib/networks/mtvnet/any_ratio_survey.py
  SuperResolutionLib/networks/mtvnet/attention.py
  SuperResolutionLib/networks/mtvnet/baseline.py
  SuperResolutionLib/networks/mtvnet/checkpoint_config.py
  SuperResolutionLib/networks/mtvnet/checkpoints.py
  SuperResolutionLib/networks/mtvnet/config.py
  SuperResolutionLib/networks/mtvnet/cubes.py
  SuperResolutionLib/networks/mtvnet/engine.py
  SuperResolutionLib/networks/mtvnet/enlarger.py
  SuperResolutionLib/networks/mtvnet/ensemble.py
  SuperResolutionLib/networks/mtvnet/fast/__init__.py
  SuperResolutionLib/networks/mtvnet/fast/form.py
  SuperResolutionLib/networks/mtvnet/fast/head.py
  SuperResolutionLib/networks/mtvnet/fast/kernels.py
  SuperResolutionLib/networks/mtvnet/fast/stem.py
  SuperResolutionLib/networks/mtvnet/fast/transformer.py
  SuperResolutionLib/networks/mtvnet/network.py
  SuperResolutionLib/networks/mtvnet/placement.py
  SuperResolutionLib/networks/mtvnet/runner.py
  SuperResolutionLib/networks/mtvnet/svhat.py
  SuperResolutionLib/networks/mtvnet/transformer.py
  SuperResolutionLib/networks/mtvnet/upsampling.py
  SuperResolutionLib/networks/mtvnet/windows.py
  SuperResolutionLib/networks/weights.py
  SuperResolutionLib/physics/__init__.py
  SuperResolutionLib/physics/acquisition.py
  SuperResolutionLib/physics/displacement.py
  SuperResolutionLib/physics/noise.py
  SuperResolutionLib/physics/oblique.py
  SuperResolutionLib/physics/operator.py
  SuperResolutionLib/physics/profile.py
  SuperResolutionLib/physics/scan.py
  SuperResolutionLib/physics/scattered.py
  SuperResolutionLib/physics/separable.py
  SuperResolutionLib/physics/tilted.py
  SuperResolutionLib/pipeline.py
  SuperResolutionLib/plan.py
  SuperResolutionLib/reconstruction/__init__.py
  SuperResolutionLib/reconstruction/agreement.py
  SuperResolutionLib/reconstruction/bounds.py
  SuperResolutionLib/reconstruction/edge_prior.py
  SuperResolutionLib/reconstruction/methods.py
  SuperResolutionLib/reconstruction/network_priors.py
  SuperResolutionLib/reconstruction/pyramid.py
  SuperResolutionLib/reconstruction/residuals.py
  SuperResolutionLib/reconstruction/settings.py
  SuperResolutionLib/reconstruction/solver.py
  SuperResolutionLib/reconstruction/terms.py
  SuperResolutionLib/request.py
  SuperResolutionLib/result.py
  SuperResolutionLib/runtime/__init__.py
  SuperResolutionLib/runtime/atomic.py
  SuperResolutionLib/runtime/device.py
  SuperResolutionLib/runtime/device_trial.py
  SuperResolutionLib/runtime/executors.py
  SuperResolutionLib/runtime/fallback.py
  SuperResolutionLib/runtime/locks.py
  SuperResolutionLib/runtime/memory.py
  SuperResolutionLib/runtime/parallel.py
  SuperResolutionLib/runtime/products.py
  SuperResolutionLib/runtime/progress.py
  SuperResolutionLib/runtime/records.py
  SuperResolutionLib/runtime/threads.py
  SuperResolutionLib/runtime/transfers.py
  SuperResolutionLib/runtime/worker/__init__.py
  SuperResolutionLib/runtime/worker/lifeline.py
  SuperResolutionLib/runtime/worker/old_numpy.py
  SuperResolutionLib/runtime/worker/protocol.py
  SuperResolutionLib/runtime/worker/relay.py
  SuperResolutionLib/runtime/worker/serve.py
  SuperResolutionLib/runtime/worker/tasks.py
  SuperResolutionLib/runtime/worker/voxel_files.py
  SuperResolutionLib/training/__init__.py
  SuperResolutionLib/training/adapting.py
  SuperResolutionLib/training/any_ratio_anatomy.py
  SuperResolutionLib/training/any_ratio_examples.py
  SuperResolutionLib/training/any_ratio_optimiser.py
  SuperResolutionLib/training/cache.py
  SuperResolutionLib/training/cache_index.py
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
  SuperResolutionLib/training/same_data.py
  SuperResolutionLib/training/simulation.py
  SuperResolutionLib/training/sources.py
  SuperResolutionLib/training/stored.py
  SuperResolutionLib/training/synthetic.py
  SuperResolutionLib/training/team.py
  SuperResolutionLib/training/train.py
  SuperResolutionLib/training/update.py
  SuperResolutionLib/volume/__init__.py
  SuperResolutionLib/volume/grid.py
  SuperResolutionLib/volume/header.py
  SuperResolutionLib/volume/intensity.py
  SuperResolutionLib/volume/lattice.py
  SuperResolutionLib/volume/matrices.py
  SuperResolutionLib/volume/resample.py
  SuperResolutionLib/volume/restoring.py
  SuperResolutionLib/volume/slices.py
  SuperResolutionLib/volume/tiling.py
  SuperResolutionLib/volume/volume.py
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
