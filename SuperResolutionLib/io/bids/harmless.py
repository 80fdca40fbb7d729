"""The fields of a sidecar that are known to describe the scan and not the person. A result keeps no others."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import Any

_NUMBERS = """
    MagneticFieldStrength ImagingFrequency EchoTime EchoTime1 EchoTime2 EchoNumber RepetitionTime
    RepetitionTimeExcitation RepetitionTimePreparation RepetitionTimeInversion InversionTime MixingTime FlipAngle
    VariableFlipAngleFlag DwellTime PixelBandwidth BandwidthPerPixelPhaseEncode EchoTrainLength NumberOfAverages
    NumberShots SAR NegativeContrast NonlinearGradientCorrection WaterSuppression WaterFatShift ShimSetting
    TablePosition SeriesNumber TriggerDelayTime AcquisitionDuration FrameAcquisitionDuration VolumeTiming DelayTime
    DelayAfterTrigger NumberOfVolumesDiscardedByScanner NumberOfVolumesDiscardedByUser BigDelta SmallDelta
    NumberReceiveCoilActiveElements NumberTransmitCoilActiveElements MultibandAccelerationFactor RefLinesPE
    ParallelReductionFactorInPlane ParallelReductionFactorOutOfPlane CompressedSensingFactor PartialFourier
    MTState MTOffsetFrequency MTPulseBandwidth MTNumberOfPulses MTPulseDuration
    SpoilingState SpoilingRFPhaseIncrement SpoilingGradientMoment SpoilingGradientDuration

    SliceThickness SpacingBetweenSlices SliceTiming ImageOrientationPatientDICOM AcquisitionVoxelSize BaseResolution
    PhaseResolution PhaseOversampling PercentPhaseFOV PercentSampling PhaseEncodingSteps FrequencyEncodingSteps
    PhaseEncodingStepsNoPartialFourier PhaseEncodingStepsOutOfPlane AcquisitionMatrixPE ReconMatrixPE Interpolation2D
    Interpolation3D EffectiveEchoSpacing TotalReadoutTime EstimatedEffectiveEchoSpacing EstimatedTotalReadoutTime
    DerivedVendorReportedEchoSpacing VendorReportedEchoSpacing SkullStripped SliceTimingCorrected StartTime
    PhilipsRWVSlope PhilipsRWVIntercept PhilipsRescaleSlope PhilipsRescaleIntercept PhilipsScaleSlope
    UsePhilipsFloatNotDisplayScaling KVP XRayTubeCurrent XRayExposure ExposureTime

    PostLabelingDelay BackgroundSuppression BackgroundSuppressionNumberPulses BackgroundSuppressionPulseTime
    TotalAcquiredPairs VascularCrushing VascularCrushingVENC LabelingOrientation LabelingDistance LookLocker
    LabelingEfficiency M0Estimate LabelingDuration LabelingPulseAverageGradient LabelingPulseMaximumGradient
    LabelingPulseAverageB1 LabelingPulseDuration LabelingPulseFlipAngle LabelingPulseInterval LabelingSlabThickness
    BolusCutOffFlag BolusCutOffDelayTime

    InjectedRadioactivity InjectedMass InjectedMassPerWeight InjectedVolume SpecificRadioactivity MolarActivity
    TracerMolecularWeight Purity InfusionRadioactivity InfusionStart InfusionSpeed ScanStart InjectionStart InjectionEnd
    FrameTimesStart FrameDuration FrameReferenceTime ImageDecayCorrected ImageDecayCorrectionTime DecayFactor
    DecayCorrectionFactor ReconMethodParameterValues ReconFilterSize ScaleFactor ScatterFraction DoseCalibrationFactor
    PromptRate SinglesRate RandomRate RadionuclideHalfLife RadionuclidePositronFraction RadionuclideTotalDose
    PhilipsSUVScaleFactor PhilipsActivityConcentrationScaleFactor
"""
_TERMS = """
    Modality Manufacturer ManufacturersModelName SoftwareVersions ConversionSoftware ConversionSoftwareVersion BodyPart
    BodyPartExamined PatientPosition ImageType ComplexImageComponent Units TaskName ConvolutionKernel
    MRAcquisitionType ScanningSequence SequenceVariant ScanOptions SequenceName PulseSequenceType CoilName
    ReceiveCoilName TransmitCoilName GradientSetType MatrixCoilMode CoilCombinationMethod ParallelAcquisitionTechnique
    PartialFourierDirection MTPulseShape SpoilingType WaterSuppressionTechnique B0ShimmingTechnique B1ShimmingTechnique
    ContrastBolusIngredient DiffusionScheme MultipartID B0FieldIdentifier B0FieldSource
    PhaseEncodingDirection PhaseEncodingAxis InPlanePhaseEncodingDirectionDICOM SliceEncodingDirection

    ArterialSpinLabelingType M0Type PCASLType CASLType PASLType BolusCutOffTechnique

    TracerName TracerRadionuclide TracerRadLex TracerSNOMED Radiopharmaceutical ModeOfAdministration TimeZero
    InjectedRadioactivityUnits InjectedMassUnits InjectedMassPerWeightUnits SpecificRadioactivityUnits
    MolarActivityUnits TracerMolecularWeightUnits InfusionSpeedUnits AcquisitionMode AttenuationCorrection
    DecayCorrection ReconMethodName ReconMethodParameterLabels ReconMethodParameterUnits ReconFilterType
    ReconMethodImplementationVersion ReconstructionMethod SUVType
"""
"""Text that a scanner or a vocabulary supplies. Other text may have been typed, and so may name the patient."""
_FOR_SUV = {"BodyWeight": False, "PatientWeight": False}
_FOR_SUV |= {"RadiopharmaceuticalStartTime": True, "SeriesTime": True, "AcquisitionTime": True}
"""The weight and the times of day, which only a PET keeps."""
_MAY_BE_TEXT = dict.fromkeys(_NUMBERS.split(), False) | dict.fromkeys(_TERMS.split(), True)


def harmless_fields(fields: Mapping[str, Any], modality: str) -> dict[str, Any]:
    known = _MAY_BE_TEXT | _FOR_SUV if modality == "PT" else _MAY_BE_TEXT

    def is_harmless(key: str, value: Any) -> bool:
        return all(
            known[key] or item == "n/a" if isinstance(item, str) else isinstance(item, int | float) and abs(item) < inf
            for item in (value if isinstance(value, list) else [value])
        )

    return {key: value for key, value in fields.items() if key in known and is_harmless(key, value)}
